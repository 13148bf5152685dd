//! Reads what operators work on: names, calls, casts, CASE, lists and structs, and the suffixes of each.

use std::time::{SystemTime, UNIX_EPOCH};

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use super::{SqlTokens, call};
use crate::base::Result;
use crate::filter::compute::takes_lambda;
use crate::filter::display::{Precedence, is_reserved};
use crate::filter::expression::Node;
use crate::filter::order::NANOS_PER_DAY;
use crate::filter::{Expr, Filter, Literal, col, lit};

impl SqlTokens<'_> {
    pub(super) fn operand(&mut self) -> Result<Expr> {
        let is_operator = |word: &Word| {
            use Keyword::*;
            matches!(
                word.keyword,
                AND | OR | NOT | IS | IN | BETWEEN | LIKE | ILIKE | AS | ASC | DESC | THEN | ELSE | END
            )
        };
        let is_case = |word: &Word| word.keyword == Keyword::CASE;
        match self.parser.peek_tokens_ref().map(|token| &token.token) {
            [Token::Word(word), Token::Word(next)] if is_case(word) && !is_operator(next) => self.case(),
            [Token::Word(word), Token::LParen | Token::Number(..) | Token::SingleQuotedString(_)]
                if is_case(word) =>
            {
                self.case()
            }
            [Token::Word(word), _] if word.quote_style.is_none() && is_reserved(&word.value) => {
                self.literal()
            }
            [Token::Word(word), Token::LParen | Token::Number(..) | Token::SingleQuotedString(_)]
                if word.keyword == Keyword::INTERVAL =>
            {
                self.interval()
            }
            [Token::Word(word), Token::LParen] => match word.keyword {
                Keyword::TIMESTAMP | Keyword::TIME | Keyword::DECIMAL => self.literal(),
                _ => self.call(),
            },
            [Token::Word(word), Token::LBracket] if word.keyword == Keyword::ARRAY => self.list_value(),
            [Token::Word(Word { quote_style: None, .. }), Token::SingleQuotedString(_)] => self.literal(),
            [Token::Word(_), Token::Word(next)] if next.keyword == Keyword::WITH => self.literal(),
            [Token::Word(Word { keyword: Keyword::CURRENT_TIMESTAMP | Keyword::CURRENT_DATE, .. }), _] => {
                let name = self.word("a function")?.to_ascii_lowercase();
                Ok(self.keyword_call(&name)?.expect("both have a syntax of their own"))
            }
            [Token::Word(_), _] => Ok(col(self.word("a name")?)),
            [Token::LBracket, _] => self.list_value(),
            [Token::LBrace, _] => self.struct_value(),
            _ => self.literal(),
        }
    }

    /// Reads the fields, subscripts, casts, zones and JSON paths that follow `value`.
    pub(super) fn suffixed(&mut self, mut value: Expr) -> Result<Expr> {
        loop {
            if self.parser.parse_keywords(&[Keyword::AT, Keyword::TIME, Keyword::ZONE]) {
                value = call("timezone", [lit(self.text()?), value]);
                continue;
            }
            let suffix = match self.next() {
                token @ (Token::Period
                | Token::LBracket
                | Token::DoubleColon
                | Token::Arrow
                | Token::LongArrow) => token.clone(),
                _ => return Ok(value),
            };
            self.parser.advance_token();
            value = match suffix {
                Token::Period => self.field(value)?,
                Token::LBracket => self.subscript(&value)?,
                Token::DoubleColon => self.cast(&value)?,
                arrow => {
                    let key = if self.parser.consume_token(&Token::LParen) {
                        self.closed(Self::expression)?
                    } else {
                        self.literal()?
                    };
                    value.call(if arrow == Token::Arrow { "->" } else { "->>" }, [key])
                }
            };
        }
    }

    fn field(&mut self, mut value: Expr) -> Result<Expr> {
        let names = self.dotted_names("the name of a field")?;
        if let Some(path) = value.as_column() {
            return Ok(col([path.names(), &names].concat()));
        }
        for name in names {
            value = value.field(&name);
        }
        Ok(value)
    }

    fn subscript(&mut self, value: &Expr) -> Result<Expr> {
        let first = if *self.next() == Token::Colon { lit(1) } else { self.expression()? };
        let part = if self.parser.consume_token(&Token::Colon) {
            let last = if *self.next() == Token::RBracket { lit(-1) } else { self.expression()? };
            value.call("array_slice", [first, last])
        } else {
            value.call("array_extract", [first])
        };
        self.expect(&Token::RBracket, "]")?;
        Ok(part)
    }

    fn closed(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let inner = read(self)?;
        self.expect(&Token::RParen, ")")?;
        Ok(inner)
    }

    /// Reads values in parentheses or brackets, if those come next.
    pub(super) fn list(&mut self) -> Result<Option<Vec<Expr>>> {
        let _ = self.parser.parse_keyword(Keyword::ARRAY);
        let close = match self.next() {
            Token::LBracket => Token::RBracket,
            Token::LParen => Token::RParen,
            _ => return Ok(None),
        };
        self.parser.advance_token();
        self.until(&close, Self::expression).map(Some)
    }

    /// Whether constants in parentheses come next, rather than one expression.
    fn is_at_tuple(&self) -> bool {
        match self.parser.peek_tokens_ref().map(|token| &token.token) {
            [Token::LParen, Token::Word(word), next] => {
                is_reserved(&word.value) || matches!(next, Token::SingleQuotedString(_))
            }
            [first, second, _] => {
                *first == Token::LParen && !matches!(second, Token::LParen | Token::LBracket)
            }
        }
    }

    fn list_value(&mut self) -> Result<Expr> {
        Ok(call("list_value", self.list()?.unwrap_or_default()))
    }

    fn struct_value(&mut self) -> Result<Expr> {
        self.parser.advance_token();
        let fields = self.until(&Token::RBrace, |tokens| {
            let name = tokens.text().or_else(|_| tokens.word("the name of a field"))?;
            tokens.expect(&Token::Colon, "a colon")?;
            Ok([lit(name), tokens.expression()?])
        })?;
        Ok(call("named_struct", fields.into_flattened()))
    }

    fn case(&mut self) -> Result<Expr> {
        self.parser.advance_token();
        let subject = if self.parser.peek_keyword(Keyword::WHEN) { None } else { Some(self.expression()?) };
        let mut arguments = Vec::new();
        self.expect_keyword(Keyword::WHEN)?;
        while arguments.is_empty() || self.parser.parse_keyword(Keyword::WHEN) {
            let condition = match &subject {
                Some(subject) => subject.eq(self.expression()?),
                None => Filter::from(self.expression()?),
            };
            self.expect_keyword(Keyword::THEN)?;
            arguments.extend([condition.into(), self.expression()?]);
        }
        arguments.push(if self.parser.parse_keyword(Keyword::ELSE) {
            self.expression()?
        } else {
            lit(Literal::Null)
        });
        self.expect_keyword(Keyword::END)?;
        Ok(call("case", arguments))
    }

    fn call(&mut self) -> Result<Expr> {
        let name = self.word("a function")?.to_ascii_lowercase();
        let place = self.parser.get_current_token().span.start;
        self.parser.advance_token();
        if let Some(special) = self.keyword_call(&name)? {
            self.expect(&Token::RParen, ")")?;
            return Ok(special);
        }
        if !self.is_in_query {
            Expr::check_function(&name).map_err(|error| self.error_at(place, error))?;
        }
        let mut count = 0;
        let arguments = self.until(&Token::RParen, |tokens| {
            count += 1;
            match count {
                1 => tokens.expression(),
                2 if takes_lambda(&name) => tokens.lambda(),
                2 if name.contains("has_a") && tokens.is_at_tuple() => tokens.list_value(),
                _ => tokens.expression(),
            }
        })?;
        Ok(call(&name, arguments))
    }

    /// Reads the arguments of a function that has a syntax of its own, if `name` is one.
    fn keyword_call(&mut self, name: &str) -> Result<Option<Expr>> {
        // The time is read once, here, so that every task and every retry of a commit sees the same.
        let now = || {
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i128 * 1000)
        };
        Ok(Some(match name {
            "now" | "current_timestamp" => lit(Literal::Instant(now())),
            "today" | "current_date" => lit(Literal::Date((now() / NANOS_PER_DAY) as i32)),
            "cast" | "try_cast" => {
                let value = self.expression()?;
                self.expect_keyword(Keyword::AS)?;
                if name == "cast" { self.cast(&value)? } else { value.try_cast(&self.type_name()?) }
            }
            "extract" => {
                let part = self.text().or_else(|_| self.word("a part of a date"))?;
                self.expect_keyword(Keyword::FROM)?;
                call("date_part", [lit(part), self.expression()?])
            }
            "position" => {
                let part = self.expression_from(Precedence::Other)?;
                self.expect_keyword(Keyword::IN)?;
                call("strpos", [self.expression()?, part])
            }
            "matches" => {
                let text = self.expression()?;
                self.expect(&Token::Comma, "a comma and a text query")?;
                text.matches(self.text_query(Self::expression)?).into()
            }
            "trim" => self.trim()?,
            "substring" => {
                let mut arguments = vec![self.expression()?];
                for keyword in [Keyword::FROM, Keyword::FOR] {
                    if self.parser.parse_keyword(keyword) || self.parser.consume_token(&Token::Comma) {
                        arguments.push(self.expression()?);
                    } else if keyword == Keyword::FROM {
                        arguments.push(lit(1));
                    }
                }
                call(name, arguments)
            }
            _ => return Ok(None),
        }))
    }

    /// Reads the arguments of `trim(s, 'ab')` or of `trim(LEADING 'ab' FROM s)`.
    fn trim(&mut self) -> Result<Expr> {
        // Before anything else, such a word is a column's name.
        let may_name_end =
            matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_) | Token::SingleQuotedString(_));
        let ends = [Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING];
        let function = match may_name_end.then(|| self.parser.parse_one_of_keywords(&ends)).flatten() {
            Some(Keyword::LEADING) => "ltrim",
            Some(Keyword::TRAILING) => "rtrim",
            _ => "trim",
        };
        let _ = self.parser.parse_keyword(Keyword::FROM);
        let mut arguments = vec![self.expression()?];
        if self.parser.parse_keyword(Keyword::FROM) {
            arguments.insert(0, self.expression()?);
        } else if self.parser.consume_token(&Token::Comma) {
            arguments.push(self.expression()?);
        }
        Ok(call(function, arguments))
    }

    /// Reads `lambda x: body` or `x -> body`.
    fn lambda(&mut self) -> Result<Expr> {
        const WANTED: &str = "a lambda, such as lambda x: x > 1";
        let first = self.word(WANTED)?;
        let parameter = if self.parser.consume_token(&Token::Arrow) {
            first
        } else if first.eq_ignore_ascii_case("lambda") {
            let parameter = self.word("a name")?;
            self.expect(&Token::Colon, "a colon")?;
            parameter
        } else {
            return Err(self.unexpected(WANTED));
        };
        Ok(Expr::new(Node::Lambda(parameter, self.expression()?)))
    }
}
