//! The mapping between a live type and its serialized record type.

use crate::error::Result;

/// The serialized form of `T`.
pub trait Record<T>: Sized {
    fn from_live(live: &T) -> Self;

    /// Converts the record to the live type. Validation is left to the model's `resume`.
    fn restore(self) -> Result<T>;
}

/// Implements [`Record`] for structs whose fields have the same names. Fields after the semicolon
/// are workspace: they are not serialized, and are restored to their default.
///
/// A field in neither list is a compile error, so no state can be omitted by accident.
macro_rules! same_fields {
    ($($saved:ty => $live:path { $($field:ident),* $(; $($workspace:ident),*)? })*) => {$(
        impl $crate::serialization::Record<$live> for $saved {
            fn from_live(live: &$live) -> Self {
                Self { $($field: $crate::serialization::Record::from_live(&live.$field),)* }
            }

            fn restore(self) -> $crate::error::Result<$live> {
                type Live = $live;
                Ok(Live {
                    $($field: $crate::serialization::Record::restore(self.$field)?,)*
                    $($($workspace: Default::default(),)*)?
                })
            }
        }
    )*};
}
pub(crate) use same_fields;

/// Implements [`Record`] for enums whose variants have the same names, and at most one field.
macro_rules! same_variants {
    ($($saved:ty => $live:ty { $($variant:ident $(($field:ident))?),* })*) => {$(
        impl $crate::serialization::Record<$live> for $saved {
            fn from_live(live: &$live) -> Self {
                type Live = $live;
                match live {
                    $(Live::$variant $(($field))? => Self::$variant $(($crate::serialization::Record::from_live($field)))?,)*
                }
            }

            fn restore(self) -> $crate::error::Result<$live> {
                type Live = $live;
                Ok(match self {
                    $(Self::$variant $(($field))? => Live::$variant $(($crate::serialization::Record::restore($field)?))?,)*
                })
            }
        }
    )*};
}
pub(crate) use same_variants;

macro_rules! impl_identity_record {
    ($($type:ty),*) => {$(
        impl Record<$type> for $type {
            fn from_live(live: &$type) -> Self {
                live.clone()
            }

            fn restore(self) -> Result<$type> {
                Ok(self)
            }
        }
    )*};
}

impl_identity_record!((), bool, u8, u32, u64, usize, f32, f64, (f64, f64), String);

impl<T, R: Record<T>> Record<Vec<T>> for Vec<R> {
    fn from_live(live: &Vec<T>) -> Self {
        live.iter().map(R::from_live).collect()
    }

    fn restore(self) -> Result<Vec<T>> {
        let mut live = Vec::with_capacity(self.len());
        for record in self {
            live.push(record.restore()?);
        }
        Ok(live)
    }
}

impl<T, R: Record<T>> Record<Option<T>> for Option<R> {
    fn from_live(live: &Option<T>) -> Self {
        live.as_ref().map(R::from_live)
    }

    fn restore(self) -> Result<Option<T>> {
        self.map(R::restore).transpose()
    }
}

impl<T, R: Record<T>> Record<Box<T>> for Box<R> {
    fn from_live(live: &Box<T>) -> Self {
        Box::new(R::from_live(live))
    }

    fn restore(self) -> Result<Box<T>> {
        R::restore(*self).map(Box::new)
    }
}

impl<T, R: Record<T>, const N: usize> Record<[T; N]> for [R; N] {
    fn from_live(live: &[T; N]) -> Self {
        live.each_ref().map(R::from_live)
    }

    fn restore(self) -> Result<[T; N]> {
        let live: Vec<T> = Vec::from(self).restore()?;
        Ok(live.try_into().ok().expect("the length is the same"))
    }
}
