//! Reads an expression from SQL text, by Dijkstra's shunting-yard algorithm.
//!
//! sqlparser supplies the tokens. Its expression tree is not used: that nests once for each AND, so
//! a long generated filter would overflow the stack, and it reserves words that columns are named by.

mod conditions;
mod literals;
mod operands;

use std::fmt::Display;
use std::str::FromStr;

use arrow_schema::Schema;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};

use super::builder::call_as_written as call;
use super::display::Precedence;
use super::expression::{MAX_DEPTH, Node, too_large};
use super::{Comparison, Expr, Filter, Junction, Literal, TextQuery, col, lit};
use crate::base::{ColumnPath, Error, Result};

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => Error::invalid(cause),
            ParserError::RecursionLimitExceeded => too_large(),
        }
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl FromStr for Expr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl Filter {
    /// Reads a condition written as in SQL's WHERE clause. Names are case-sensitive; quote odd ones
    /// with double quotes or backticks.
    ///
    /// ```
    /// use pilum::{Filter, col};
    ///
    /// let filter = Filter::parse("vehicle = 'sedan' AND device < 400")?;
    /// assert_eq!(filter, col("vehicle").eq("sedan").and(col("device").lt(400)));
    /// # Ok::<(), pilum::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`], with the place, for bad syntax or an unknown function.
    pub fn parse(text: &str) -> Result<Self> {
        SqlTokens::read(text, SqlTokens::whole).map(Self::from).map_err(|error| error.at("bad filter"))
    }
}

impl FromStr for TextQuery {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl TextQuery {
    /// Reads a query as it prints, and as a filter's `matches` takes it. For text that is only words, use `into`.
    ///
    /// ```
    /// use pilum::TextQuery;
    ///
    /// let query = TextQuery::parse("fuzzy('tokoi', 1) AND NOT 'serde'")?;
    /// assert_eq!(query, TextQuery::fuzzy("tokoi", 1) & !TextQuery::from("serde"));
    /// # Ok::<(), pilum::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for bad syntax or settings.
    pub fn parse(text: &str) -> Result<Self> {
        SqlTokens::read(text, |tokens| tokens.text_query(SqlTokens::whole))
            .map_err(|error| error.at("bad text query"))
    }
}

impl Expr {
    /// Reads an expression written in SQL, with names as in [`Filter::parse`].
    ///
    /// ```
    /// use pilum::{Expr, col};
    ///
    /// assert_eq!(Expr::parse("w * h")?, col("w") * col("h"));
    /// # Ok::<(), pilum::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`], with the place, for bad syntax or an unknown function.
    pub fn parse(text: &str) -> Result<Self> {
        SqlTokens::read(text, SqlTokens::whole).map_err(|error| error.at("bad expression"))
    }

    /// Reads the list of a SELECT, such as `id, w * h AS area`: each expression, and any name. `*` is all of `schema`.
    pub(crate) fn parse_named(text: &str, schema: &Schema) -> Result<Vec<(Expr, Option<String>)>> {
        let item = |tokens: &mut SqlTokens| {
            if tokens.parser.consume_token(&Token::Mul) {
                return Ok(schema.fields().iter().map(|field| (col(field.name()), None)).collect());
            }
            let expr = tokens.expression()?;
            let is_named = tokens.parser.parse_keyword(Keyword::AS);
            Ok(vec![(expr, is_named.then(|| tokens.word("a name")).transpose()?)])
        };
        SqlTokens::read_list(text, item).map(|items| items.concat()).map_err(|error| error.at("bad columns"))
    }

    /// Reads the list of an ORDER BY, such as `time DESC, id`: each key, and whether it descends.
    pub(crate) fn parse_directed(text: &str) -> Result<Vec<(Expr, bool)>> {
        let item = |tokens: &mut SqlTokens| {
            let expr = tokens.expression()?;
            let descends =
                tokens.parser.parse_one_of_keywords(&[Keyword::ASC, Keyword::DESC]) == Some(Keyword::DESC);
            // Nulls come last, unless a key before this one puts them first.
            let are_nulls_first = !tokens.parser.parse_keywords(&[Keyword::NULLS, Keyword::LAST])
                && tokens.parser.parse_keywords(&[Keyword::NULLS, Keyword::FIRST]);
            let nulls = are_nulls_first.then(|| (expr.is_null().into(), true));
            Ok(nulls.into_iter().chain([(expr, descends)]).collect::<Vec<_>>())
        };
        SqlTokens::read_list(text, item).map(|items| items.concat()).map_err(|error| error.at("bad order"))
    }

    /// Reads values for columns or fields, each as `n = n + 1` or as `n + 1 AS n`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for bad syntax, or a value that has no name.
    pub fn parse_assignments(text: &str) -> Result<Vec<(ColumnPath, Expr)>> {
        let item = |tokens: &mut SqlTokens| {
            // Steps over white space, as going back does.
            tokens.parser.advance_token();
            tokens.parser.prev_token();
            let start = tokens.parser.index();
            let value = tokens.expression()?;
            if tokens.parser.parse_keyword(Keyword::AS) {
                return Ok((tokens.dotted_names("a name")?.into(), value));
            }
            while tokens.parser.index() > start {
                tokens.parser.prev_token();
            }
            match tokens.dotted_names("a name") {
                Ok(names) if tokens.parser.consume_token(&Token::Eq) => {
                    Ok((names.into(), tokens.expression()?))
                }
                _ => Err(Error::invalid(format!(
                    "{} needs a name, as in \"area = w * h\" or \"w * h AS area\"",
                    value.brief()
                ))),
            }
        };
        SqlTokens::read_list(text, item).map_err(|error| error.at("bad values"))
    }
}

/// The tokens of a text, and the place reached in them.
struct SqlTokens<'a> {
    parser: Parser<'a>,
    text: &'a str,
    /// How many calls, lists and CASEs are open.
    depth: usize,
    /// Whether a text query is being read, which has functions of its own.
    is_in_query: bool,
}

#[derive(Clone, Copy)]
enum TextOperator {
    Join(Junction),
    Compare(Comparison),
    /// A function of the two sides.
    Call(&'static str),
    /// `~` and its kin.
    Match {
        is_negated: bool,
        ignores_case: bool,
    },
    /// IS, IN, BETWEEN or LIKE, which read their own operands.
    Condition,
}

/// What waits for the value that is being read.
enum PendingOperator {
    Parenthesis,
    Not,
    Minus,
    Binary(Expr, TextOperator),
}

impl PendingOperator {
    fn apply(self, value: Expr) -> Expr {
        match self {
            Self::Not => (!Filter::from(value)).into(),
            Self::Minus => -value,
            Self::Binary(left, TextOperator::Join(junction)) => {
                Filter::join(junction, [left.into(), value.into()]).into()
            }
            Self::Binary(left, TextOperator::Compare(comparison)) => {
                compared(&left, comparison, value).into()
            }
            Self::Binary(left, TextOperator::Call(name)) => call(name, [left, value]),
            Self::Binary(left, TextOperator::Match { is_negated, ignores_case }) => {
                let test =
                    call("regexp_matches", [left, value].into_iter().chain(ignores_case.then(|| lit("i"))));
                if is_negated { (!Filter::from(test)).into() } else { test }
            }
            Self::Parenthesis | Self::Binary(_, TextOperator::Condition) => value,
        }
    }
}

fn compared(left: &Expr, comparison: Comparison, right: Expr) -> Filter {
    match (left.as_literal(), right.as_literal()) {
        // Programs that write SQL start their conditions with 1 = 1.
        (Some(Literal::Integer(a)), Some(Literal::Integer(b))) => comparison.holds(a.cmp(b)).into(),
        _ => left.compare(comparison, right),
    }
}

impl<'a> SqlTokens<'a> {
    fn read<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(&mut Self {
            parser: Parser::new(&GenericDialect).try_with_sql(text)?,
            text,
            depth: 0,
            is_in_query: false,
        })
    }

    fn read_list<T>(text: &'a str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        Self::read(text, |tokens| tokens.until(&Token::EOF, item))
    }

    fn text_query(&mut self, read: fn(&mut Self) -> Result<Expr>) -> Result<TextQuery> {
        let outer = std::mem::replace(&mut self.is_in_query, true);
        let query = TextQuery(Filter(read(self)?));
        self.is_in_query = outer;
        query.check().map(|()| query)
    }

    fn whole(&mut self) -> Result<Expr> {
        let expr = self.expression()?;
        self.expect(&Token::EOF, "AND, OR or the end")?;
        Ok(expr)
    }

    fn expression(&mut self) -> Result<Expr> {
        self.expression_from(Precedence::Or)
    }

    /// Reads up to the first operator outside parentheses that is looser than `least`.
    fn expression_from(&mut self, least: Precedence) -> Result<Expr> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_large());
        }
        let mut pending: Vec<(Precedence, PendingOperator)> = Vec::new();
        let mut value = self.prefixed(&mut pending)?;
        loop {
            let next = self.operator();
            let is_due = |(precedence, waiting): &mut (Precedence, PendingOperator)| {
                !matches!(waiting, PendingOperator::Parenthesis)
                    && next.is_none_or(|(next, _)| *precedence >= next)
            };
            while let Some((_, waiting)) = pending.pop_if(is_due) {
                value = waiting.apply(value);
            }
            if matches!(value.node(), Node::TooLarge) {
                return Err(too_large());
            }
            value = match next.filter(|(precedence, _)| *precedence >= least || !pending.is_empty()) {
                Some((_, TextOperator::Condition)) => self.condition(&value)?.into(),
                Some((precedence, operator)) => {
                    self.parser.advance_token();
                    if precedence == Precedence::Power {
                        let _ = self.parser.consume_token(&Token::Mul);
                    }
                    match operator {
                        TextOperator::Compare(comparison)
                            if let Some(test) = self.quantified(&value, comparison)? =>
                        {
                            test
                        }
                        _ => {
                            pending.push((precedence, PendingOperator::Binary(value, operator)));
                            self.prefixed(&mut pending)?
                        }
                    }
                }
                None if pending.pop().is_some() => {
                    if self.parser.consume_token(&Token::Comma) {
                        self.row_membership(value)?.into()
                    } else {
                        self.expect(&Token::RParen, "AND, OR or )")?;
                        self.suffixed(value)?
                    }
                }
                None => break,
            };
        }
        self.depth -= 1;
        Ok(value)
    }

    /// Reads an operand, and leaves what comes before it `pending`.
    fn prefixed(&mut self, pending: &mut Vec<(Precedence, PendingOperator)>) -> Result<Expr> {
        loop {
            match self.parser.peek_tokens_ref().map(|token| &token.token) {
                [Token::LParen, _] => pending.push((Precedence::Atom, PendingOperator::Parenthesis)),
                [Token::Word(word), _] if word.keyword == Keyword::NOT => {
                    pending.push((Precedence::Not, PendingOperator::Not))
                }
                [Token::Minus | Token::Plus, Token::Number(..)] => break,
                [Token::Minus, _] => pending.push((Precedence::Sign, PendingOperator::Minus)),
                [Token::Plus, _] => {}
                _ => break,
            }
            self.parser.advance_token();
        }
        let operand = self.operand()?;
        self.suffixed(operand)
    }

    /// The operator that comes next, if one does.
    fn operator(&self) -> Option<(Precedence, TextOperator)> {
        let compare = |comparison| Some((Precedence::Comparison, TextOperator::Compare(comparison)));
        let search = |is_negated, ignores_case| {
            Some((Precedence::Other, TextOperator::Match { is_negated, ignores_case }))
        };
        let sign = match self.parser.peek_tokens_ref().map(|token| &token.token) {
            [Token::Eq | Token::DoubleEq, _] => return compare(Comparison::Eq),
            [Token::Neq, _] => return compare(Comparison::Ne),
            [Token::Lt, _] => return compare(Comparison::Lt),
            [Token::LtEq, _] => return compare(Comparison::Le),
            [Token::Gt, _] => return compare(Comparison::Gt),
            [Token::GtEq, _] => return compare(Comparison::Ge),
            [Token::Caret, _] | [Token::Mul, Token::Mul] => {
                return Some((Precedence::Power, TextOperator::Call("pow")));
            }
            [Token::Tilde, _] => return search(false, false),
            [Token::TildeAsterisk, _] => return search(false, true),
            [Token::ExclamationMarkTilde, _] => return search(true, false),
            [Token::ExclamationMarkTildeAsterisk, _] => return search(true, true),
            [Token::Plus, _] => "+",
            [Token::Minus, _] => "-",
            [Token::Mul, _] => "*",
            [Token::Div, _] => "/",
            [Token::DuckIntDiv, _] => "//",
            [Token::Mod, _] => "%",
            [Token::StringConcat, _] => "||",
            [Token::Ampersand, _] => "&",
            [Token::Pipe, _] => "|",
            [Token::ShiftLeft, _] => "<<",
            [Token::ShiftRight, _] => ">>",
            [Token::Word(word), _] => {
                return match word.keyword {
                    Keyword::OR => Some((Precedence::Or, TextOperator::Join(Junction::Or))),
                    Keyword::AND => Some((Precedence::And, TextOperator::Join(Junction::And))),
                    Keyword::IS => Some((Precedence::Is, TextOperator::Condition)),
                    Keyword::NOT | Keyword::IN | Keyword::BETWEEN | Keyword::LIKE | Keyword::ILIKE => {
                        Some((Precedence::Membership, TextOperator::Condition))
                    }
                    _ => None,
                };
            }
            _ => return None,
        };
        Some((Precedence::of(sign)?, TextOperator::Call(sign)))
    }

    /// Reads items that commas part, and the token that closes them.
    fn until<T>(&mut self, close: &Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.parser.consume_token(close) {
            items.push(item(self)?);
            if self.next() != close {
                self.expect(&Token::Comma, "a comma or the end of the list")?;
            }
        }
        Ok(items)
    }

    fn next(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    fn error_at(&self, mut place: Location, message: impl Display) -> Error {
        if place.line == 0 {
            let (line, last) = self.text.split('\n').enumerate().last().unwrap_or_default();
            place = Location::new(line as u64 + 1, last.chars().count() as u64 + 1);
        }
        Error::invalid(format!("{message}{place}"))
    }

    /// An error about the token just read.
    fn refuse(&self, message: impl Display) -> Error {
        self.error_at(self.parser.get_current_token().span.start, message)
    }

    /// An error about the next token.
    fn unexpected(&self, wanted: &str) -> Error {
        let next = self.parser.peek_token_ref();
        let found = if next.token == Token::EOF { "the end".into() } else { next.to_string() };
        self.error_at(next.span.start, format_args!("expected {wanted}, found {found:.40}"))
    }

    fn expect(&mut self, token: &Token, wanted: &str) -> Result<()> {
        if self.parser.consume_token(token) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn expect_keyword(&mut self, keyword: Keyword) -> Result<()> {
        if self.parser.parse_keyword(keyword) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("{keyword:?}")))
        }
    }

    fn word(&mut self, wanted: &str) -> Result<String> {
        let Token::Word(word) = self.parser.peek_token().token else { return Err(self.unexpected(wanted)) };
        self.parser.advance_token();
        Ok(word.value)
    }

    fn dotted_names(&mut self, wanted: &str) -> Result<Vec<String>> {
        let mut names = vec![self.word(wanted)?];
        while self.parser.consume_token(&Token::Period) {
            names.push(self.word("the name of a field")?);
        }
        Ok(names)
    }

    fn text(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.parser.peek_token().token else {
            return Err(self.unexpected("text in single quotes"));
        };
        self.parser.advance_token();
        Ok(text)
    }
}
