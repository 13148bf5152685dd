//! The names of an enum's variants, as users write and see them.

use super::{Error, Result};

/// Gives an enum `name`, `Display`, `FromStr` in any letter case, and `==` with a name.
macro_rules! named {
    ($type:ident as $noun:literal { $($variant:ident = $name:literal),* $(,)? }) => {
        impl $type {
            /// The name under which it is shown and parsed.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::base::Error;

            fn from_str(name: &str) -> $crate::base::Result<Self> {
                Ok([$(Self::$variant),*][$crate::base::place_of_name(name, &[$($name),*], $noun)?])
            }
        }

        impl PartialEq<&str> for $type {
            fn eq(&self, name: &&str) -> bool {
                self.name() == *name
            }
        }
    };
}
pub(crate) use named;

/// Which of `known` is `name`, in any letter case. `noun` says what they name.
pub(crate) fn place_of_name(name: &str, known: &[&str], noun: &str) -> Result<usize> {
    known.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let (last, others) = known.split_last().expect("an enum has a variant");
        Error::invalid(format!("unknown {noun} {name:?}; there are {} and {last}", others.join(", ")))
    })
}
