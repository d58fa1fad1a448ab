//! Macros that define a stored type together with its [`Form`](super::Form).
//!
//! The conversions name every field and variant, so one that the engine gains does not compile until it is stored.

/// Each struct stands for the engine's type of the same name, or for the type after `for`.
///
/// A field is `name: Form`, then `as engine_name` if the engine calls it otherwise, then `= optional` if its default
/// is left out. `without { field: value }` lists the engine's fields that are not written here, and what they read as.
/// `retired { field: Type }` lists what only older formats wrote. Each type's `amend` says what it means today.
macro_rules! structs {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident $(for $engine:ty)? {
            $($field:ident: $form:ty $(as $engine_field:ident)? $(= $optional:ident)?,)*
        }
        $(without { $($skipped:ident: $value:expr),* $(,)? })?
        $(retired { $($retired:ident: $retired_form:ty),* })?
    )*) => {
        $(
            #[derive(serde::Deserialize)]
            #[serde(deny_unknown_fields)]
            $(#[$attribute])*
            pub(super) struct $name {
                $(
                    $(#[doc = stringify!($optional)] #[serde(default)])?
                    $field: $form,
                )*
                $($($retired: Option<$retired_form>,)*)?
            }

            const _: () = {
                use serde::ser::SerializeStruct;

                use super::form::{Form, written};

                type Engine = super::macros::engine_type!($name $($engine)?);

                impl Form<Engine> for $name {
                    fn write<S: serde::Serializer>(value: &Engine, serializer: S) -> Result<S::Ok, S::Error> {
                        let Engine { $($($engine_field:)? $field,)* $($($skipped: _,)*)? } = value;
                        let mut out = serializer.serialize_struct(stringify!($name), [$(stringify!($field)),*].len())?;
                        $($(if !super::macros::is_left_out!($optional $form, $field))? {
                            out.serialize_field(stringify!($field), &written::<$form, _>($field))?;
                        })*
                        out.end()
                    }

                    fn into_engine(self) -> Engine {
                        $(let $field = Form::into_engine(self.$field);)*
                        #[allow(unused_mut)]
                        let mut value = Engine { $($($engine_field:)? $field,)* $($($skipped: $value,)*)? };
                        $($(if let Some(retired) = self.$retired {
                            retired.amend(&mut value);
                        })*)?
                        value
                    }

                    fn is_default(value: &Engine) -> bool {
                        let Engine { $($($engine_field:)? $field,)* $($($skipped: _,)*)? } = value;
                        $(<$form as Form<_>>::is_default($field))&&*
                    }
                }
            };
        )*

        #[cfg(test)]
        pub(super) const FIELDS: &[&str] = &[$($(stringify!($field),)*)*];
    };
}

/// Each enum stands for the engine's type of the same name. `= Variant` is what an optional field leaves out.
///
/// A variant is followed by `as EngineName` if the engine calls it otherwise. The parts of a tuple variant have names
/// only for the conversions' sake.
macro_rules! enums {
    ($(
        enum $name:ident $(= $default:ident)? {$(
            $variant:ident $(as $engine_variant:ident)?
                $(($($part:ident: $part_form:ty),*))? $({ $($field:ident: $form:ty),* })?,
        )*}
    )*) => {
        $(
            #[derive(serde::Deserialize)]
            #[serde(deny_unknown_fields)]
            #[allow(clippy::enum_variant_names, clippy::large_enum_variant)]
            pub(super) enum $name {$(
                $variant $(($($part_form),*))? $({ $($field: $form),* })?,
            )*}

            $(
                #[allow(clippy::derivable_impls)]
                impl Default for $name {
                    fn default() -> Self {
                        Self::$default
                    }
                }
            )?

            const _: () = {
                use super::form::Form;
                use super::macros::{engine_variant, write_variant};

                type Engine = berth_engine::$name;

                impl Form<Engine> for $name {
                    fn write<S: serde::Serializer>(value: &Engine, serializer: S) -> Result<S::Ok, S::Error> {
                        match value {$(
                            engine_variant!([$($engine_variant)? $variant] $(($($part),*))? $({ $($field),* })?) => {
                                write_variant!(
                                    serializer, $name, $variant $(($($part: $part_form),*))? $({ $($field: $form),* })?
                                )
                            }
                        )*}
                    }

                    fn into_engine(self) -> Engine {
                        match self {$(
                            Self::$variant $(($($part),*))? $({ $($field),* })? => engine_variant!(
                                [$($engine_variant)? $variant]
                                $(($(Form::into_engine($part)),*))? $({ $($field: Form::into_engine($field)),* })?
                            ),
                        )*}
                    }

                    $(fn is_default(value: &Engine) -> bool {
                        matches!(value, Engine::$default)
                    })?
                }
            };
        )*

        #[cfg(test)]
        pub(super) const VARIANTS: &[&str] = &[$($(stringify!($variant),)*)*];
    };
}

macro_rules! engine_type {
    ($name:ident) => {
        berth_engine::$name
    };
    ($name:ident $engine:ty) => {
        $engine
    };
}

/// The engine's variant by the first of the names, as a pattern or an expression.
macro_rules! engine_variant {
    ([$variant:ident $($stored:ident)?] $($body:tt)?) => {
        Engine::$variant $($body)?
    };
}

macro_rules! is_left_out {
    (optional $form:ty, $value:expr) => {
        <$form as Form<_>>::is_default($value)
    };
}

/// JSON names a variant, so its index is always given as 0.
macro_rules! write_variant {
    ($serializer:ident, $name:ident, $variant:ident) => {
        $serializer.serialize_unit_variant(stringify!($name), 0, stringify!($variant))
    };
    ($serializer:ident, $name:ident, $variant:ident($($part:ident: $form:ty),*)) => {{
        let parts = &($(super::form::written::<$form, _>($part)),*);
        $serializer.serialize_newtype_variant(stringify!($name), 0, stringify!($variant), parts)
    }};
    ($serializer:ident, $name:ident, $variant:ident { $($field:ident: $form:ty),* }) => {{
        use serde::ser::SerializeStructVariant;

        let fields = [$(stringify!($field)),*].len();
        let mut out = $serializer.serialize_struct_variant(stringify!($name), 0, stringify!($variant), fields)?;
        $(out.serialize_field(stringify!($field), &super::form::written::<$form, _>($field))?;)*
        out.end()
    }};
}

pub(super) use {engine_type, engine_variant, enums, is_left_out, structs, write_variant};
