//! Reads the tests that follow a value: IS, IN, BETWEEN, LIKE, and a comparison with ANY or ALL.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::{SqlTokens, compared};
use crate::base::Result;
use crate::filter::display::Precedence;
use crate::filter::expression::Node;
use crate::filter::{Comparison, Expr, Filter, Literal, col, lit};

impl SqlTokens<'_> {
    pub(super) fn condition(&mut self, value: &Expr) -> Result<Filter> {
        let is = self.parser.parse_keyword(Keyword::IS);
        let negated = self.parser.parse_keyword(Keyword::NOT);
        let test = if is {
            self.identity(value)?
        } else if self.parser.parse_keyword(Keyword::BETWEEN) {
            let low = compared(value, Comparison::Ge, self.expression_from(Precedence::Other)?);
            self.expect_keyword(Keyword::AND)?;
            low & compared(value, Comparison::Le, self.expression_from(Precedence::Other)?)
        } else if self.parser.parse_keyword(Keyword::IN) {
            self.membership(value)?
        } else if let Some(word) = self.parser.parse_one_of_keywords(&[Keyword::LIKE, Keyword::ILIKE]) {
            self.like(value, word == Keyword::ILIKE)?
        } else {
            return Err(self.unexpected("IN, BETWEEN or LIKE"));
        };
        Ok(if negated { !test } else { test })
    }

    /// Reads what follows IS or IS NOT. These tests are never unknown.
    fn identity(&mut self, value: &Expr) -> Result<Filter> {
        let same_as = |other: Expr| match other.as_literal() {
            Some(Literal::Null) => value.is_null(),
            Some(_) => value.eq(other) & value.is_not_null(),
            None => {
                let both_null = value.is_null() & other.is_null();
                both_null | (other.is_not_null() & value.is_not_null() & value.eq(other))
            }
        };
        if self.parser.parse_keywords(&[Keyword::DISTINCT, Keyword::FROM]) {
            return Ok(!same_as(self.expression_from(Precedence::Comparison)?));
        }
        match self.parser.parse_one_of_keywords(&[Keyword::NULL, Keyword::TRUE, Keyword::FALSE]) {
            Some(Keyword::NULL) => Ok(value.is_null()),
            Some(word) => Ok(same_as(lit(word == Keyword::TRUE))),
            None => Err(self.unexpected("NULL, TRUE, FALSE or DISTINCT FROM")),
        }
    }

    fn membership(&mut self, value: &Expr) -> Result<Filter> {
        let Some(members) = self.list()? else {
            return Ok(self
                .expression_from(Precedence::Other)?
                .call("list_contains", [value.clone()])
                .into());
        };
        Ok(value.equals_any(members))
    }

    /// Reads the rest of `(first, b) IN ((1, 2), (3, 4))`, from `b` on.
    pub(super) fn row_membership(&mut self, first: Expr) -> Result<Filter> {
        let values = [vec![first], self.until(&Token::RParen, Self::expression)?].concat();
        let is_negated = self.parser.parse_keyword(Keyword::NOT);
        self.expect_keyword(Keyword::IN)?;
        self.expect(&Token::LParen, "(")?;
        let is_in = Filter::any(self.until(&Token::RParen, |tokens| {
            tokens.expect(&Token::LParen, "a row of values in parentheses")?;
            let row = tokens.until(&Token::RParen, Self::expression)?;
            if row.len() != values.len() {
                return Err(tokens.refuse(format_args!(
                    "expected {} values, found {}",
                    values.len(),
                    row.len()
                )));
            }
            Ok(Filter::all(values.iter().zip(row).map(|(value, other)| value.eq(other))))
        })?);
        Ok(if is_negated { !is_in } else { is_in })
    }

    /// Reads the rest of `value = ANY(list)` or of the same with ALL, if that is what follows.
    pub(super) fn quantified(&mut self, value: &Expr, comparison: Comparison) -> Result<Option<Expr>> {
        let function = match self.parser.peek_tokens_ref().map(|token| &token.token) {
            [Token::Word(word), Token::LParen] if word.keyword == Keyword::ANY => "any_match",
            [Token::Word(word), Token::LParen] if word.keyword == Keyword::ALL => "all_match",
            _ => return Ok(None),
        };
        self.parser.advance_token();
        self.parser.advance_token();
        let list = self.expression()?;
        self.expect(&Token::RParen, ")")?;
        let mut item = "_item".to_owned();
        while value.columns().iter().any(|path| path.names().first() == Some(&item)) {
            item.push('_');
        }
        let test = value.compare(comparison, col(&item));
        Ok(Some(list.call(function, [Expr::new(Node::Lambda(item, test.into()))])))
    }

    /// In a pattern, only a character named by ESCAPE is an escape.
    fn like(&mut self, value: &Expr, ignore_case: bool) -> Result<Filter> {
        let written = self.expression_from(Precedence::Other)?;
        let Some(Literal::Text(written)) = written.as_literal() else {
            let escaped = written.call("replace", [lit(r"\"), lit(r"\\")]);
            return Ok(value.call(if ignore_case { "ilike" } else { "like" }, [escaped]).into());
        };
        let escape = if self.parser.parse_keyword(Keyword::ESCAPE) { self.text()? } else { String::new() };
        if escape.chars().count() > 1 {
            return Err(self.refuse("ESCAPE takes one character"));
        }
        let mut pattern = String::new();
        let mut letters = written.chars();
        while let Some(letter) = letters.next() {
            if escape.starts_with(letter) {
                pattern.extend(Some('\\').into_iter().chain(letters.next()));
            } else {
                pattern.extend((letter == '\\').then_some(letter).into_iter().chain([letter]));
            }
        }
        Ok(if ignore_case { value.ilike(pattern) } else { value.like(pattern) })
    }
}
