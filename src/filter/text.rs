//! Reads a filter from SQL text.
//!
//! sqlparser supplies the tokens. Its expression tree is not used: that nests once for each AND, so
//! a long generated filter would overflow the stack, and it reserves words that columns are named by.

use std::mem::take;
use std::str::FromStr;

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::bind::too_deep;
use super::expression::Node;
use super::text_values::{Item, Tokens};
use super::{Col, Comparison, Filter, Literal, Operand, col};
use crate::base::{Error, Result};

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => Error::invalid(cause),
            ParserError::RecursionLimitExceeded => too_deep(),
        }
    }
}

impl FromStr for Filter {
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
    pub fn parse(text: &str) -> Result<Self> {
        let read = || Tokens::new(Parser::new(&GenericDialect).try_with_sql(text)?, text).filter();
        read().map_err(|error| error.at("bad filter"))
    }
}

/// What has been read since an opening parenthesis.
#[derive(Default)]
struct Group {
    alternatives: Vec<Filter>,
    conjuncts: Vec<Filter>,
    /// How many NOTs wait for the next condition.
    negations: usize,
}

impl Group {
    fn push(&mut self, condition: Filter) {
        self.conjuncts.push(if take(&mut self.negations) % 2 == 1 { !condition } else { condition });
    }

    fn end_alternative(&mut self) {
        self.alternatives.push(Filter::all(take(&mut self.conjuncts)));
    }

    fn is_empty(&self) -> bool {
        self.alternatives.is_empty() && self.conjuncts.is_empty() && self.negations == 0
    }
}

impl Tokens<'_> {
    fn filter(&mut self) -> Result<Filter> {
        let (mut outer, mut group) = (Vec::new(), Group::default());
        loop {
            if self.parser.parse_keyword(Keyword::NOT) {
                group.negations += 1;
                continue;
            } else if self.parser.consume_token(&Token::LParen) {
                outer.push(take(&mut group));
                continue;
            }
            let mut item = self.item()?;
            loop {
                item = self.with_test(item)?;
                // Parentheses around a bare value change nothing.
                if !(group.is_empty() && self.parser.peek_token_ref().token == Token::RParen) {
                    group.push(self.condition(item)?);
                    if self.parser.parse_keyword(Keyword::AND) {
                        break;
                    }
                    group.end_alternative();
                    if self.parser.parse_keyword(Keyword::OR) {
                        break;
                    }
                    item = Item::Condition(Filter::any(take(&mut group.alternatives)));
                }
                let Some(enclosing) = outer.pop() else {
                    let filter = self.condition(item)?;
                    self.expect(&Token::EOF, "AND, OR or the end")?;
                    return if *filter.node() == Node::TooDeep { Err(too_deep()) } else { Ok(filter) };
                };
                self.expect(&Token::RParen, "AND, OR or )")?;
                group = enclosing;
            }
        }
    }

    fn condition(&self, item: Item) -> Result<Filter> {
        match item {
            Item::Condition(filter) => Ok(filter),
            Item::Value(Operand::Column(path)) => Ok(col(path).eq(true)),
            Item::Value(Operand::Literal(Literal::Boolean(passes))) => Ok(passes.into()),
            Item::Value(Operand::Literal(Literal::Null)) => Ok(Filter::new(Node::Unknown)),
            Item::Value(Operand::Literal(_)) => Err(self.unexpected("a comparison")),
        }
    }

    /// Reads the test that follows a value, if there is one.
    fn with_test(&mut self, item: Item) -> Result<Item> {
        let Item::Value(value) = item else { return Ok(item) };
        let comparison = match self.parser.peek_token_ref().token {
            Token::Eq | Token::DoubleEq => Some(Comparison::Eq),
            Token::Neq => Some(Comparison::Ne),
            Token::Lt => Some(Comparison::Lt),
            Token::LtEq => Some(Comparison::Le),
            Token::Gt => Some(Comparison::Gt),
            Token::GtEq => Some(Comparison::Ge),
            _ => None,
        };
        if let Some(comparison) = comparison {
            self.parser.advance_token();
            return self.compared(&value, comparison).map(Item::Condition);
        }
        let is = self.parser.parse_keyword(Keyword::IS);
        let negated = self.parser.parse_keyword(Keyword::NOT);
        let test = if is {
            self.identity(&self.column(&value)?)?
        } else if self.parser.parse_keyword(Keyword::BETWEEN) {
            let low = self.compared(&value, Comparison::Ge)?;
            self.parser.expect_keyword_is(Keyword::AND)?;
            low.and(self.compared(&value, Comparison::Le)?)
        } else if self.parser.parse_keyword(Keyword::IN) {
            self.column(&value)?.is_in(self.list()?)
        } else if self.parser.parse_keyword(Keyword::LIKE) {
            self.column(&value)?.like(self.pattern()?)
        } else if self.parser.parse_keyword(Keyword::ILIKE) {
            self.column(&value)?.ilike(self.pattern()?)
        } else if negated {
            return Err(self.unexpected("IN, BETWEEN or LIKE"));
        } else {
            return Ok(Item::Value(value));
        };
        Ok(Item::Condition(if negated { !test } else { test }))
    }

    fn compared(&mut self, left: &Operand, comparison: Comparison) -> Result<Filter> {
        use Literal::{Integer, Null};

        Ok(match (left, self.operand()?) {
            (Operand::Column(path), right) => col(path).compare(comparison, right),
            (left, Operand::Column(path)) => col(path).compare(comparison.mirrored(), left.clone()),
            // Programs that write SQL start their conditions with 1 = 1.
            (Operand::Literal(Integer(a)), Operand::Literal(Integer(b))) => {
                comparison.holds(a.cmp(&b)).into()
            }
            (Operand::Literal(Null), _) | (_, Operand::Literal(Null)) => Filter::new(Node::Unknown),
            _ => return Err(self.refuse("one side of a comparison must be a column")),
        })
    }

    /// Reads what follows IS or IS NOT. These tests are never unknown.
    fn identity(&mut self, column: &Col) -> Result<Filter> {
        let same_as = |other: Operand| match &other {
            Operand::Literal(Literal::Null) => column.is_null(),
            Operand::Literal(_) => column.eq(other) & column.is_not_null(),
            Operand::Column(path) => {
                let both_null = column.is_null() & col(path).is_null();
                both_null | (col(path).is_not_null() & column.is_not_null() & column.eq(other))
            }
        };
        if self.parser.parse_keywords(&[Keyword::DISTINCT, Keyword::FROM]) {
            return Ok(!same_as(self.operand()?));
        }
        match self.parser.parse_one_of_keywords(&[Keyword::NULL, Keyword::TRUE, Keyword::FALSE]) {
            Some(Keyword::NULL) => Ok(column.is_null()),
            Some(word) => Ok(same_as((word == Keyword::TRUE).into())),
            None => Err(self.unexpected("NULL, TRUE, FALSE or DISTINCT FROM")),
        }
    }

    /// Reads a LIKE pattern, in which only a character named by ESCAPE is an escape.
    fn pattern(&mut self) -> Result<String> {
        let written = self.text()?;
        let escape = if self.parser.parse_keyword(Keyword::ESCAPE) { self.text()? } else { String::new() };
        if escape.chars().count() > 1 {
            return Err(self.refuse("ESCAPE takes one character"));
        }
        let (mut pattern, mut letters) = (String::new(), written.chars());
        while let Some(letter) = letters.next() {
            if escape.starts_with(letter) {
                pattern.extend(Some('\\').into_iter().chain(letters.next()));
            } else {
                pattern.extend((letter == '\\').then_some(letter).into_iter().chain([letter]));
            }
        }
        Ok(pattern)
    }
}
