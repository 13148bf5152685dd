//! An expression as bytes, for tasks that run in another process and for the definition of an index.
//!
//! The tree is laid out flat, children before their parent, so that reading it needs no recursion.

use arrow_buffer::i256;
use prost::Message;

use super::expression::{Access, Comparison, Condition, Expr, Filter, Junction, Node};
use super::{Literal, TextQuery};
use crate::base::{Error, Result};

#[derive(Message)]
struct Steps {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<NodeRecord>,
}

#[derive(Message)]
struct NodeRecord {
    #[prost(enumeration = "NodeKind", tag = "1")]
    kind: i32,
    /// How many children a join or a call has, or which comparison or access is meant.
    #[prost(uint32, tag = "2")]
    number: u32,
    /// A column's path, or the name of a function or of a lambda's parameter.
    #[prost(string, repeated, tag = "3")]
    names: Vec<String>,
    /// Each is a byte for its kind, then its little-endian content.
    #[prost(bytes = "vec", repeated, tag = "4")]
    literals: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
enum NodeKind {
    And = 0,
    Or = 1,
    Not = 2,
    Literal = 3,
    TooLarge = 4,
    Compare = 5,
    In = 6,
    IsNull = 7,
    Like = 8,
    LikeIgnoringCase = 9,
    StartsWith = 10,
    HasAny = 11,
    HasAll = 12,
    Using = 13,
    Column = 14,
    Call = 15,
    Lambda = 16,
    Matches = 17,
}

impl Filter {
    /// The filter as bytes that [`from_bytes`](Self::from_bytes) reads, in this version of pilum.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Expr::from_bytes(bytes).map(Self)
    }
}

impl Expr {
    /// The expression as bytes that [`from_bytes`](Self::from_bytes) reads, in this version of pilum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut steps = Vec::new();
        self.push_steps(&mut steps);
        Steps { steps }.encode_to_vec()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] if the bytes are anything else.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let mut stack = Vec::new();
            for step in Steps::decode(bytes).ok()?.steps {
                let expr = step.into_expr(&mut stack)?;
                stack.push(expr);
            }
            stack.pop().filter(|_| stack.is_empty())
        };
        read().ok_or_else(|| Error::invalid("the bytes are not a serialised filter or expression"))
    }

    fn push_steps(&self, steps: &mut Vec<NodeRecord>) {
        self.node().for_each_child(&mut |child| child.push_steps(steps));
        let mut step = NodeRecord::default();
        let kind = match self.node() {
            Node::Column(path) => {
                step.names = path.names().to_vec();
                NodeKind::Column
            }
            Node::Literal(value) => {
                step.literals.push(write_literal(value));
                NodeKind::Literal
            }
            Node::Join(junction, parts) => {
                step.number = parts.len() as u32;
                if *junction == Junction::And { NodeKind::And } else { NodeKind::Or }
            }
            Node::Not(_) => NodeKind::Not,
            Node::Using(access, _) => {
                step.number = *access as u32;
                NodeKind::Using
            }
            Node::Test(_, condition) => {
                if let Condition::Matches(query) = condition {
                    query.0.0.push_steps(steps);
                }
                step.describe(condition)
            }
            Node::Call(name, arguments) => {
                step.number = arguments.len() as u32;
                step.names.push(name.clone());
                NodeKind::Call
            }
            Node::Lambda(parameter, _) => {
                step.names.push(parameter.clone());
                NodeKind::Lambda
            }
            Node::TooLarge => NodeKind::TooLarge,
        };
        steps.push(NodeRecord { kind: kind.into(), ..step });
    }
}

impl NodeRecord {
    fn describe(&mut self, condition: &Condition) -> NodeKind {
        let (kind, literals): (_, &[Literal]) = match condition {
            Condition::Compare(comparison, _) => {
                self.number = *comparison as u32;
                (NodeKind::Compare, &[])
            }
            Condition::In(values) => (NodeKind::In, values),
            Condition::IsNull => (NodeKind::IsNull, &[]),
            Condition::Like { pattern, ignore_case: false } => (NodeKind::Like, &[pattern.into()]),
            Condition::Like { pattern, ignore_case: true } => (NodeKind::LikeIgnoringCase, &[pattern.into()]),
            Condition::StartsWith(prefix) => (NodeKind::StartsWith, std::slice::from_ref(prefix)),
            Condition::HasAny(labels) => (NodeKind::HasAny, labels),
            Condition::HasAll(labels) => (NodeKind::HasAll, labels),
            Condition::Matches(_) => (NodeKind::Matches, &[]),
        };
        self.literals = literals.iter().map(write_literal).collect();
        kind
    }

    fn into_expr(mut self, stack: &mut Vec<Expr>) -> Option<Expr> {
        let mut literals =
            self.literals.iter().map(|bytes| read_literal(bytes)).collect::<Option<Vec<_>>>()?;
        let mut children = || Some(stack.split_off(stack.len().checked_sub(self.number as usize)?));
        let condition = match NodeKind::try_from(self.kind).ok()? {
            NodeKind::And => return Some(Filter::all(children()?.into_iter().map(Filter)).0),
            NodeKind::Or => return Some(Filter::any(children()?.into_iter().map(Filter)).0),
            NodeKind::Not => return Some((!Filter(stack.pop()?)).0),
            NodeKind::Using => {
                let access = *[Access::Cheapest, Access::Index, Access::Scan].get(self.number as usize)?;
                return Some(Filter(stack.pop()?).using(access).0);
            }
            NodeKind::Literal => return Some(literals.pop()?.into()),
            NodeKind::TooLarge => return Some(Expr::new(Node::TooLarge)),
            NodeKind::Column => return Some(Expr::new(Node::Column(self.names.into()))),
            NodeKind::Call => return Some(Expr::new(Node::Call(self.names.pop()?, children()?))),
            NodeKind::Lambda => return Some(Expr::new(Node::Lambda(self.names.pop()?, stack.pop()?))),
            NodeKind::Matches => {
                let query = TextQuery(Filter(stack.pop()?));
                return Some(stack.pop()?.matches(query).0);
            }
            NodeKind::Compare => {
                Condition::Compare(*Comparison::ALL.get(self.number as usize)?, stack.pop()?)
            }
            NodeKind::In => Condition::In(literals),
            NodeKind::IsNull => Condition::IsNull,
            kind @ (NodeKind::Like | NodeKind::LikeIgnoringCase) => {
                let Literal::Text(pattern) = literals.pop()? else { return None };
                Condition::Like { pattern, ignore_case: kind == NodeKind::LikeIgnoringCase }
            }
            NodeKind::StartsWith => Condition::StartsWith(literals.pop()?),
            NodeKind::HasAny => Condition::HasAny(literals),
            NodeKind::HasAll => Condition::HasAll(literals),
        };
        Some(Expr::new(Node::Test(stack.pop()?, condition)))
    }
}

fn write_literal(literal: &Literal) -> Vec<u8> {
    let tagged = |kind: u8, content: &[u8]| [&[kind], content].concat();
    match literal {
        Literal::Null => vec![0],
        Literal::Boolean(value) => vec![1, u8::from(*value)],
        Literal::Integer(value) => tagged(2, &value.to_le_bytes()),
        Literal::Float(value) => tagged(3, &value.to_le_bytes()),
        Literal::Decimal { digits, scale } => {
            [&[4][..], &scale.to_le_bytes(), &digits.to_le_bytes()].concat()
        }
        Literal::Text(text) => tagged(5, text.as_bytes()),
        Literal::Binary(bytes) => tagged(6, bytes),
        Literal::Date(days) => tagged(7, &days.to_le_bytes()),
        Literal::Time(nanos) => tagged(8, &nanos.to_le_bytes()),
        Literal::Timestamp(nanos) => tagged(9, &nanos.to_le_bytes()),
        Literal::Instant(nanos) => tagged(10, &nanos.to_le_bytes()),
        Literal::Duration(nanos) => tagged(11, &nanos.to_le_bytes()),
    }
}

fn read_literal(bytes: &[u8]) -> Option<Literal> {
    let (kind, content) = bytes.split_first()?;
    let number = || content.try_into().ok().map(i128::from_le_bytes);
    Some(match kind {
        0 => Literal::Null,
        1 => Literal::Boolean(*content.first()? != 0),
        2 => Literal::Integer(number()?),
        3 => Literal::Float(f64::from_le_bytes(content.try_into().ok()?)),
        4 => {
            let (scale, digits) = content.split_first_chunk()?;
            let digits = i256::from_le_bytes(digits.try_into().ok()?);
            Literal::Decimal { digits, scale: i32::from_le_bytes(*scale) }
        }
        5 => Literal::Text(String::from_utf8(content.to_vec()).ok()?),
        6 => Literal::Binary(content.to_vec()),
        7 => Literal::Date(i32::from_le_bytes(content.try_into().ok()?)),
        8 => Literal::Time(number()?),
        9 => Literal::Timestamp(number()?),
        10 => Literal::Instant(number()?),
        11 => Literal::Duration(number()?),
        _ => return None,
    })
}
