//! Gives each node of an expression its type and its kernel, and folds constants.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::arguments::Arguments;
use super::call::{ArgumentKind, Call};
use super::evaluate::EvaluationFrame;
use super::{bare_field, cast, functions, json, types};
use crate::base::{ColumnPath, Error, Result};
use crate::filter::bind::{Predicate, bind_test};
use crate::filter::expression::{Condition, Node, too_large};
use crate::filter::term::item_field;
use crate::filter::{Expr, Junction, Literal, Scope, TextQuery, col, field_at, value_type};

pub(super) type Kernel = Box<dyn Fn(&Arguments) -> Result<ArrayRef> + Send + Sync>;

/// A node whose type is known. Its values are never in a dictionary or in runs.
pub(super) struct BoundNode {
    pub source: Expr,
    pub field: FieldRef,
    pub op: Op,
    pub operands: Vec<BoundNode>,
    /// Nanoseconds for each row, with the operands'.
    pub cost: f64,
    /// Whether it never falls, or never rises, as its one input rises, and fails only outside of one range.
    pub is_monotone: bool,
}

pub(super) enum Op {
    Input(usize),
    /// The parameter of the lambda with this many around it.
    Parameter(usize),
    /// An array of one value.
    Constant(ArrayRef),
    /// Fails where any operand does.
    Apply(Kernel),
    /// A test of the operands, which its terms call by `names`.
    Test {
        passes: Box<Predicate>,
        names: Vec<ColumnPath>,
        unknown: Unknown,
    },
    Join(Junction),
    /// The operands are conditions, each followed by its value, and then the value of the other rows.
    Case,
    Coalesce,
    /// The operands are a list and what is computed for each of its items.
    ForEach(ForEach),
}

/// Where a test is neither true nor false.
#[derive(Clone, Copy)]
pub(super) enum Unknown {
    Never,
    WhereNull,
    UnlessTrue,
}

/// What becomes of the values of a lambda.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ForEach {
    Transform,
    Filter,
    Join(Junction),
}

impl BoundNode {
    pub fn new(source: &Expr, field: FieldRef, op: Op, operands: Vec<BoundNode>, cost: f64) -> Self {
        let cost = cost + operands.iter().map(|operand| operand.cost).sum::<f64>();
        let is_monotone = matches!(op, Op::Input(_));
        let bound = Self { source: source.clone(), field, op, operands, cost, is_monotone };
        if bound.operands.is_empty() || !bound.operands.iter().all(Self::is_constant) {
            return bound;
        }
        // A constant that fails stays as it is, since no row may need it.
        match bound.evaluate(&EvaluationFrame::new(&[], 1)) {
            Ok(values) if values.failure.is_none() => {
                Self { op: Op::Constant(values.array), operands: Vec::new(), cost: 0.0, ..bound }
            }
            _ => bound,
        }
    }

    pub fn constant(source: &Expr, value: ArrayRef) -> Self {
        Self::new(source, bare_field(value.data_type().clone()), Op::Constant(value), Vec::new(), 0.0)
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.op, Op::Constant(_))
    }

    pub fn literal(&self) -> Option<Literal> {
        let Op::Constant(value) = &self.op else { return None };
        Literal::from_array(value).ok()?.pop()
    }
}

pub(super) struct Binder<'a> {
    scope: Scope<'a>,
    pub inputs: Vec<(ColumnPath, FieldRef)>,
    /// Those of the lambdas around the node that is being bound, outermost first.
    parameters: Vec<FieldRef>,
}

impl<'a> Binder<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, inputs: Vec::new(), parameters: Vec::new() }
    }

    pub fn bind(&mut self, expr: &Expr) -> Result<BoundNode> {
        let categories = |path: &ColumnPath| match self.parameter_of(path) {
            Some(_) => Ok(None),
            None => (self.scope.categories)(path),
        };
        if let Some(same) = expr.by_ranks(Scope { categories: &categories, ..self.scope })? {
            return Ok(BoundNode { source: expr.clone(), ..self.bind(&same)? });
        }
        match expr.node() {
            Node::Column(path) => self.column(expr, path),
            Node::Literal(value) => Ok(BoundNode::constant(expr, types::array_of(value)?)),
            Node::Join(junction, parts) => self.join(expr, *junction, parts.iter().map(|part| &part.0)),
            Node::Not(part) => self.call(expr, "not", std::slice::from_ref(&part.0)),
            Node::Using(_, part) => self.bind(&part.0),
            Node::Test(subject, condition) => self.test(expr, subject, condition),
            Node::Call(name, arguments) => self.call(expr, name, arguments),
            Node::Lambda(..) => Err(Error::invalid(
                "a lambda follows the list in list_transform, list_filter, any_match or all_match",
            )),
            Node::TooLarge => Err(too_large()),
        }
    }

    /// How many lambdas are around the one whose parameter `path` starts with, if it starts with any.
    fn parameter_of(&self, path: &ColumnPath) -> Option<usize> {
        self.parameters.iter().rposition(|parameter| Some(parameter.name()) == path.names().first())
    }

    fn column(&mut self, expr: &Expr, path: &ColumnPath) -> Result<BoundNode> {
        if let Some(depth) = self.parameter_of(path) {
            let parameter = &self.parameters[depth];
            path.resolve(&Schema::new([parameter.clone()]))?;
            let mut bound =
                BoundNode::new(expr, types::plain_field(parameter), Op::Parameter(depth), Vec::new(), 0.0);
            for name in &path.names()[1..] {
                bound = super::lists::struct_field(expr, bound, name)?;
            }
            return Ok(bound);
        }
        let at = match self.inputs.iter().position(|(known, _)| known == path) {
            Some(at) => at,
            None => {
                self.inputs.push((path.clone(), field_at(path, self.scope.schema)?));
                self.inputs.len() - 1
            }
        };
        let field = &self.inputs[at].1;
        let cost = if value_type(field.data_type()).is_primitive() { 0.5 } else { 10.0 };
        Ok(BoundNode::new(expr, types::plain_field(field), Op::Input(at), Vec::new(), cost))
    }

    fn join<'e>(
        &mut self,
        expr: &Expr,
        junction: Junction,
        parts: impl Iterator<Item = &'e Expr>,
    ) -> Result<BoundNode> {
        let operands =
            parts.map(|part| self.bind(part)?.read_as(ArgumentKind::Boolean)).collect::<Result<Vec<_>>>()?;
        if operands.is_empty() {
            return Ok(BoundNode::constant(expr, types::array_of(&(junction == Junction::And).into())?));
        }
        Ok(BoundNode::new(expr, bare_field(DataType::Boolean), Op::Join(junction), operands, 0.1))
    }

    fn call(&mut self, expr: &Expr, name: &str, arguments: &[Expr]) -> Result<BoundNode> {
        let fused = json::fused(name, arguments).map_err(|error| error.at(expr.brief()))?;
        let (name, arguments) =
            fused.as_ref().map_or((name, arguments), |(name, arguments)| (name, arguments));
        let function = functions::find(name)?;
        let mut operands: Vec<BoundNode> = Vec::with_capacity(arguments.len());
        let with_cast_items = cast::of_items(function.name(), arguments);
        for argument in with_cast_items.iter().chain(&arguments[with_cast_items.iter().len()..]) {
            let operand = match (argument.node(), &operands[..]) {
                (Node::Lambda(parameter, body), [list]) if functions::takes_lambda(name) => {
                    let item = item_field(list.data_type()).map_err(|_| list.refusal(ArgumentKind::List))?;
                    self.parameters.push(Arc::new(item.clone().with_name(parameter)));
                    let body = self.bind(body);
                    self.parameters.pop();
                    body
                }
                _ => self.bind(argument),
            };
            operands.push(operand?);
        }
        function
            .bind(Call { source: expr, name: function.name(), operands })
            .map_err(|error| error.at(expr.brief()))
    }

    /// A test of computed values is bound as one of columns is, so that both give literals one meaning.
    fn test(&mut self, expr: &Expr, subject: &Expr, condition: &Condition) -> Result<BoundNode> {
        let mut operands = vec![self.bind(subject)?];
        let mut condition = condition.clone();
        if let Condition::Compare(_, other) = &mut condition
            && other.as_literal().is_none()
        {
            let bound = self.bind(other)?;
            match bound.literal() {
                Some(literal) => *other = literal.into(),
                None => operands = types::comparable(operands.remove(0), bound)?.into(),
            }
        }
        let name =
            |(at, operand): (usize, &BoundNode)| format!("{}{:at$}", operand.source.brief(), "").into();
        let names: Vec<ColumnPath> = operands.iter().enumerate().map(name).collect();
        if let (Condition::Compare(_, other), [_, name]) = (&mut condition, &names[..]) {
            *other = col(name);
        }
        let input =
            |operand: &BoundNode| if let Op::Input(at) = operand.op { Some(&self.inputs[at]) } else { None };
        let field = |(operand, name): (&BoundNode, &ColumnPath)| {
            Field::clone(input(operand).map_or(&operand.field, |(_, field)| field))
                .with_name(name.to_string())
        };
        let schema = Schema::new(operands.iter().zip(&names).map(field).collect::<Vec<_>>());
        let categories = |name: &ColumnPath| match input(&operands[usize::from(*name != names[0])]) {
            Some((path, _)) => (self.scope.categories)(path),
            None => Ok(None),
        };
        let text_matcher = |name: &ColumnPath, data_type: &DataType, query: &TextQuery| {
            (self.scope.text_matcher)(input(&operands[0]).map_or(name, |(path, _)| path), data_type, query)
        };
        let scope = Scope { categories: &categories, text_matcher: &text_matcher, ..Scope::of(&schema) };
        let passes = bind_test(&names[0], &condition, scope)?;
        let unknown = match &condition {
            Condition::IsNull => Unknown::Never,
            Condition::In(values) if values.contains(&Literal::Null) => Unknown::UnlessTrue,
            Condition::Compare(_, other) if other.as_literal() == Some(&Literal::Null) => Unknown::UnlessTrue,
            Condition::StartsWith(Literal::Null) => Unknown::UnlessTrue,
            _ => Unknown::WhereNull,
        };
        Ok(BoundNode::new(
            expr,
            bare_field(DataType::Boolean),
            Op::Test { passes: Box::new(passes), names, unknown },
            operands,
            1.0,
        ))
    }
}
