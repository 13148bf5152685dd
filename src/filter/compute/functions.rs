//! Every function by its names: DuckDB's first, then those of DataFusion and Lance that do not clash.

use arrow_schema::{Schema, TimeUnit};

use super::binder::{BoundNode, ForEach};
use super::call::ArgumentKind::Any;
use super::call::Call;
use super::math::{of_double, of_doubles, test_double};
use super::{arithmetic, cast, hash, json, lists, math, regexes, strings, time_text, times};
use crate::base::{Error, Result};
use crate::filter::expression::Node;
use crate::filter::{Expr, Junction, Literal};

/// Functions that are bound alike. Commas part them, and spaces the names of one.
type FunctionFamily = (&'static str, fn(Call) -> Result<BoundNode>);

const FAMILIES: &[FunctionFamily] = &[
    ("+ add date_add,- subtract,* multiply,/,// divide,% mod", arithmetic::operator),
    ("&,|,xor,<<,>>", arithmetic::bitwise),
    ("cast,try_cast", cast::cast),
    ("not", math::not),
    ("case,if", math::case),
    ("coalesce ifnull nvl", math::coalesce),
    ("nullif", math::nullif),
    ("greatest,least", math::extreme),
    ("hash", hash::hash),
    ("row_key", hash::row_key),
    ("abs", math::abs),
    ("sign signum", math::sign),
    ("round,floor,ceil ceiling,trunc", math::round),
    ("pi", math::pi),
    ("log", math::log),
    ("ln", |call| of_double(call, f64::ln)),
    ("log2", |call| of_double(call, f64::log2)),
    ("log10", |call| of_double(call, f64::log10)),
    ("exp", |call| of_double(call, f64::exp)),
    ("sqrt", |call| of_double(call, f64::sqrt)),
    ("cbrt", |call| of_double(call, f64::cbrt)),
    ("sin", |call| of_double(call, f64::sin)),
    ("cos", |call| of_double(call, f64::cos)),
    ("tan", |call| of_double(call, f64::tan)),
    ("asin", |call| of_double(call, f64::asin)),
    ("acos", |call| of_double(call, f64::acos)),
    ("atan", |call| of_double(call, f64::atan)),
    ("tanh", |call| of_double(call, f64::tanh)),
    ("degrees", |call| of_double(call, f64::to_degrees)),
    ("radians", |call| of_double(call, f64::to_radians)),
    ("atan2", |call| of_doubles(call, f64::atan2)),
    ("pow power", |call| of_doubles(call, f64::powf)),
    ("isnan", |call| test_double(call, f64::is_nan)),
    ("isinf", |call| test_double(call, f64::is_infinite)),
    ("isfinite", |call| test_double(call, f64::is_finite)),
    ("||,concat,concat_ws", strings::concat),
    ("lower lcase,upper ucase", strings::change_case),
    ("length len char_length character_length array_length", strings::length),
    ("strlen octet_length", strings::octet_length),
    ("substring substr", strings::substring),
    ("left,right", strings::end),
    ("trim btrim,ltrim,rtrim", strings::trim),
    ("lpad,rpad", strings::pad),
    ("repeat", strings::repeat),
    ("reverse", strings::reverse),
    ("replace", strings::replace),
    ("strpos instr", strings::position),
    ("split_part", strings::split_part),
    ("string_split str_split split string_to_array", strings::split),
    ("starts_with prefix", |call| strings::find(call, |text, part| text.starts_with(part))),
    ("ends_with suffix", |call| strings::find(call, |text, part| text.ends_with(part))),
    ("contains", |call| strings::find(call, |text, part| text.contains(part))),
    ("like,ilike", strings::like),
    ("regexp_matches regexp_like,regexp_full_match", regexes::matches),
    ("regexp_match", regexes::captures),
    ("regexp_extract,regexp_extract_all", regexes::extract),
    ("regexp_replace", regexes::replace),
    ("date_part datepart,year,quarter,month,week weekofyear,day dayofmonth,hour,minute,second", times::part),
    ("millisecond,microsecond,dayofweek weekday,isodow,dayofyear,isoyear", times::part),
    ("epoch,epoch_ms,epoch_us,epoch_ns,to_unixtime", times::epoch),
    ("to_years,to_quarters,to_months,to_weeks,to_days,to_hours,to_minutes,to_seconds", times::length),
    ("to_milliseconds,to_microseconds", times::length),
    ("to_timestamp", times::to_timestamp),
    ("date_trunc datetrunc", times::truncate),
    ("date_diff datediff", times::difference),
    ("make_date", times::make_date),
    ("to_timestamp_seconds from_unixtime", |call| times::to_timestamp_in(call, TimeUnit::Second)),
    ("to_timestamp_millis", |call| times::to_timestamp_in(call, TimeUnit::Millisecond)),
    ("to_timestamp_micros", |call| times::to_timestamp_in(call, TimeUnit::Microsecond)),
    ("to_timestamp_nanos", |call| times::to_timestamp_in(call, TimeUnit::Nanosecond)),
    ("time_bucket", times::bucket),
    ("timezone", times::at_zone),
    ("last_day", times::last_day),
    ("date", |call| call.takes(&[Any])?.bind_as("cast", "DATE")),
    ("dayname", |call| call.takes(&[Any])?.bind_as("strftime", "%A")),
    ("monthname", |call| call.takes(&[Any])?.bind_as("strftime", "%B")),
    ("strftime,to_char", time_text::strftime),
    ("strptime,try_strptime", time_text::strptime),
    ("cardinality", lists::cardinality),
    ("empty array_empty", lists::is_empty),
    ("flatten", lists::flatten),
    ("list_value make_array", lists::value),
    ("array_extract list_extract list_element array_element map_extract_value", lists::extract),
    ("array_slice list_slice", lists::slice),
    ("list_concat array_concat", lists::concat),
    ("list_append array_append", lists::append),
    ("list_contains array_contains array_has,list_position array_position", lists::search),
    ("list_has_any array_has_any has_any,list_has_all array_has_all has_all", lists::search),
    ("list_sort array_sort,list_distinct array_distinct", lists::arrange),
    ("list_min array_min,list_max array_max", lists::extreme),
    ("list_sum,list_avg", lists::sum),
    ("array_to_string", lists::join),
    ("list_transform array_transform", |call| lists::for_each(call, ForEach::Transform)),
    ("list_filter array_filter", |call| lists::for_each(call, ForEach::Filter)),
    ("any_match array_any_match", |call| lists::for_each(call, ForEach::Join(Junction::Or))),
    ("all_match array_all_match", |call| lists::for_each(call, ForEach::Join(Junction::And))),
    ("map_keys,map_values", lists::map_part),
    ("map_contains", lists::look_up),
    ("struct_extract get_field", lists::field),
    ("named_struct", lists::named_struct),
    ("-> json_extract,->> json_extract_string,json_get,json_get_string json_get_str", json::get),
    ("json_get_int,json_get_float,json_get_bool", json::get_typed),
    ("json_exists", json::exists),
    ("json_array_length", json::array_length),
    ("json_array_contains", json::array_contains),
    ("json_type", json::type_name),
    ("json_keys", json::keys),
    ("json_valid", json::is_valid),
];

#[derive(Clone, Copy)]
pub(super) struct Function {
    name: &'static str,
    bind: fn(Call) -> Result<BoundNode>,
}

impl Function {
    /// The first of its names.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn bind(&self, call: Call) -> Result<BoundNode> {
        (self.bind)(call)
    }
}

fn by_name() -> &'static foldhash::HashMap<&'static str, Function> {
    static ALL: once_cell::race::OnceBox<foldhash::HashMap<&str, Function>> = once_cell::race::OnceBox::new();
    ALL.get_or_init(|| {
        let mut all = foldhash::HashMap::default();
        for &(family, bind) in FAMILIES {
            for names in family.split(',') {
                let name = names.split(' ').next().unwrap_or(names);
                all.extend(names.split(' ').map(|alias| (alias, Function { name, bind })));
            }
        }
        Box::new(all)
    })
}

pub(super) fn find(name: &str) -> Result<Function> {
    if let Some(function) = by_name().get(name) {
        return Ok(*function);
    }
    let name = format!("{name:.40}");
    let words = by_name().keys().filter(|known| known.starts_with(char::is_alphabetic));
    let distances = words.map(|known| (strsim::osa_distance(&name, known), known));
    Err(Error::invalid(match distances.min() {
        Some((distance, near)) if distance <= name.len().div_ceil(3) => {
            format!("unknown function {name}; did you mean {near}?")
        }
        _ => format!("unknown function {name}"),
    }))
}

pub(in crate::filter) fn takes_lambda(name: &str) -> bool {
    let name = by_name().get(name).map(Function::name);
    matches!(name, Some("list_transform" | "list_filter" | "any_match" | "all_match"))
}

impl Expr {
    /// Checks that [`call`](crate::call) knows a function of this name, which is in lower case.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`], which suggests a near name.
    pub fn check_function(name: &str) -> Result<()> {
        find(name).map(drop)
    }

    /// The same with each `s['field']` of a struct in `schema` as a path, which follows a renaming. It is normalised.
    pub(crate) fn with_field_paths(&self, schema: &Schema) -> Self {
        if matches!(self.node(), Node::Lambda(parameter, _) if schema.fields().find(parameter).is_some()) {
            return self.clone();
        }
        let expr = self.map_children(&|child| child.with_field_paths(schema));
        if let Node::Call(name, arguments) = expr.node()
            && let ("array_extract" | "struct_extract", [parent, key]) = (&**name, &arguments[..])
            && let Some(Literal::Text(key)) = key.as_literal()
            && parent.field(key).as_column().is_some_and(|path| path.resolve(schema).is_ok())
        {
            return parent.field(key);
        }
        expr
    }

    /// The one spelling of its functions and JSON paths, by which an index on it is recognised.
    pub(crate) fn normalised(&self) -> Self {
        let Node::Call(name, arguments) = self.node() else { return self.map_children(&Self::normalised) };
        let fused = json::fused(name, arguments).ok().flatten();
        let (name, arguments) = match &fused {
            Some((name, arguments)) => (*name, arguments),
            None => (by_name().get(&**name).map_or(&**name, |function| function.name), arguments),
        };
        Self::new(Node::Call(name.to_owned(), arguments.iter().map(Self::normalised).collect()))
    }
}
