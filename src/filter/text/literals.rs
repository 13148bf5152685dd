//! Reads constants, and the names of types.

use arrow_cast::parse::parse_interval_month_day_nano;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::SqlTokens;
use crate::base::{Error, Result};
use crate::filter::compute::parse_type;
use crate::filter::display::is_reserved;
use crate::filter::order::NANOS_PER_DAY;
use crate::filter::placing::{parse_duration, parse_time, parse_timestamp};
use crate::filter::{Expr, Literal, call, lit, parse_uuid};

impl SqlTokens<'_> {
    pub(super) fn literal(&mut self) -> Result<Expr> {
        let is_negative = self.parser.consume_token(&Token::Minus);
        let is_signed = is_negative || self.parser.consume_token(&Token::Plus);
        let literal = match self.parser.peek_token().token {
            Token::Number(digits, false) => {
                let digits = if is_negative { format!("-{digits}") } else { digits };
                let is_float = digits.contains(['e', 'E']);
                if is_float {
                    digits.parse().ok().map(Literal::Float)
                } else {
                    Literal::parse_number(&digits)
                }
            }
            _ if is_signed => None,
            Token::SingleQuotedString(text) => Some(Literal::Text(text)),
            Token::HexStringLiteral(digits) => {
                let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
                (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>().map(Literal::Binary)
            }
            Token::Word(word) => match word.keyword {
                Keyword::NULL => Some(Literal::Null),
                Keyword::TRUE | Keyword::FALSE => Some(Literal::Boolean(word.keyword == Keyword::TRUE)),
                _ if is_reserved(&word.value) => None,
                _ => {
                    let name = self.type_name()?;
                    let text = self.text()?;
                    return self.typed(&name, &text);
                }
            },
            _ => None,
        };
        let literal = literal.ok_or_else(|| self.unexpected("a value"))?;
        self.parser.advance_token();
        Ok(lit(literal))
    }

    /// Reads the type that `value` is cast to.
    pub(super) fn cast(&mut self, value: &Expr) -> Result<Expr> {
        let name = self.type_name()?;
        match value.as_literal() {
            Some(Literal::Text(text)) => self.typed(&name, text),
            _ => Ok(value.cast(&name)),
        }
    }

    pub(super) fn interval(&mut self) -> Result<Expr> {
        self.parser.advance_token();
        let mut length = match self.parser.peek_token().token {
            Token::Number(digits, _) => {
                self.parser.advance_token();
                digits
            }
            Token::LParen => {
                self.parser.advance_token();
                let count = self.expression()?;
                self.expect(&Token::RParen, ")")?;
                let unit = self.word("a unit of time")?.to_ascii_lowercase();
                return Ok(call(&format!("to_{}s", unit.trim_end_matches('s')), [count]));
            }
            _ => self.text()?,
        };
        if !length.contains(char::is_alphabetic) {
            length = format!("{length} {}", self.word("a unit of time")?);
        }
        self.typed("interval", &length)
    }

    /// Reads a type, in lower case.
    pub(super) fn type_name(&mut self) -> Result<String> {
        let mut name = self.word("a type")?.to_ascii_lowercase();
        let mut sizes = String::new();
        if self.parser.consume_token(&Token::LParen) {
            let size = |tokens: &mut Self| match tokens.text() {
                Ok(zone) => Ok(format!("'{zone}'")),
                Err(_) => Ok(tokens.parser.parse_literal_uint()?.to_string()),
            };
            sizes = format!("({})", self.until(&Token::RParen, size)?.join(", "));
        }
        if self.parser.parse_keywords(&[Keyword::WITH, Keyword::TIME, Keyword::ZONE]) {
            name += "tz";
        }
        let _ = self.parser.parse_keyword(Keyword::PRECISION);
        name += &sizes;
        while self.parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
            name += "[]";
        }
        parse_type(&name).map_err(|error| self.refuse(error))?;
        Ok(name)
    }

    /// `text` as a constant of a type. It keeps all the digits that it has, whatever the type's precision.
    fn typed(&self, full_name: &str, text: &str) -> Result<Expr> {
        let type_name = full_name.split('(').next().unwrap_or_default();
        let wrong = || Error::invalid(format!("{text:?} is not of type {type_name}"));
        let literal = match type_name {
            // The type of a list, or one with a zone.
            _ if full_name.contains(['[', '\'']) => return Ok(lit(text).cast(full_name)),
            "date" => parse_timestamp(text).and_then(|moment| match moment {
                Literal::Timestamp(nanos) if nanos % NANOS_PER_DAY == 0 => {
                    Ok(Literal::Date((nanos / NANOS_PER_DAY) as i32))
                }
                _ => Err(wrong()),
            }),
            "timestamp" | "timestamptz" | "datetime" => parse_timestamp(text),
            "time" => parse_time(text),
            "interval" => match parse_interval_month_day_nano(text) {
                Ok(length) if length.months != 0 && length.days == 0 && length.nanoseconds == 0 => {
                    return Ok(call("to_months", [lit(length.months)]));
                }
                _ => parse_duration(text),
            },
            "double" => text.parse().map(Literal::Float).map_err(|_| wrong()),
            "float" | "real" => text.parse::<f32>().map(Literal::from).map_err(|_| wrong()),
            "uuid" => parse_uuid(text).map(|bytes| Literal::Binary(bytes.into())),
            "json" => Ok(text.into()),
            "decimal" | "numeric" => Literal::parse_number(text).ok_or_else(wrong),
            _ => return Ok(lit(text).cast(full_name)),
        };
        literal.map(lit).map_err(|error| self.refuse(error))
    }
}
