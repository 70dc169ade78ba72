//! Model serialization: one module of plain data types per format version, and the migrations.
//!
//! The encoding is MessagePack with named fields. Version 1 is the bare state, and every later
//! version is the pair `(version, state)`. Stored keys never change: a renamed field keeps its key
//! through `#[serde(rename)]`.
//!
//! Add a new field to `v3`, `current` and `upgrade_v2`. For a new model, add its types to `v3` and
//! `current`, and two methods that call [`encode`] and [`decode`].

mod current;
mod detector;
mod detector_v2;
mod multivariate;
mod record;
mod upgrade_v1;
mod upgrade_v2;
mod v1;
mod v2;
mod v3;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, check_memory};
use crate::models::any::{AnyModel, with_model};
use crate::models::context_tree::{ContextTree, NodePredictors};
use crate::models::detector::Detector;
use crate::models::forecaster::Forecaster;
use crate::models::rls::Rls;
pub(crate) use record::Record;

const VERSION: u8 = 3;
/// The MessagePack marker for a two-element array.
const PAIR_MARKER: u8 = 0x92;

/// Serializes `live` through its record type `R`.
fn encode<T, R: Record<T> + Serialize>(live: &T) -> Vec<u8> {
    rmp_serde::to_vec_named(&(VERSION, R::from_live(live))).expect("writing to a Vec cannot fail")
}

/// Deserializes a model from `bytes`. `migrate` reads the state of an earlier format version.
fn decode<T, R: Record<T> + DeserializeOwned>(
    bytes: &[u8],
    migrate: impl FnOnce(u8, &[u8]) -> Result<R>,
) -> Result<T> {
    check_memory(2 * bytes.len(), "loading the model")?;
    let record = match bytes {
        [PAIR_MARKER, VERSION, state @ ..] => parse(state)?,
        [PAIR_MARKER, version @ 2..VERSION, state @ ..] => migrate(*version, state)?,
        [PAIR_MARKER, version, ..] => {
            return Err(Error::Corrupt(format!(
                "it has format {version}, and this ctrs reads up to {VERSION}"
            )));
        }
        _ => migrate(1, bytes)?,
    };
    record.restore().map_err(|error| match error {
        Error::Argument { .. } => Error::Corrupt(error.to_string()),
        other => other,
    })
}

fn parse<R: DeserializeOwned>(bytes: &[u8]) -> Result<R> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(32);
    R::deserialize(&mut decoder).map_err(|error| Error::Corrupt(error.to_string()))
}

macro_rules! bytes_methods {
    ($v1:ty, $v2:ty, $v3:ty) => {
        /// Serializes the model's state as MessagePack: the payload of a saved file.
        pub fn to_bytes(&self) -> Vec<u8> {
            encode::<_, $v3>(self)
        }

        /// Deserializes and validates the output of `to_bytes` from this or an earlier release.
        /// Within a release, resuming is bit-identical.
        pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
            decode::<_, $v3>(bytes, |version, state| match version {
                1 => parse::<$v1>(state).map(|old| <$v2>::from(old).into()),
                _ => parse::<$v2>(state).map(Into::into),
            })
        }
    };
}

impl AnyModel {
    /// Serializes the wrapped model, or returns an error if memory is insufficient.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        // Peak usage: a clone, a record, and a byte vector whose capacity doubles.
        check_memory(4 * self.memory_usage(), "saving the model")?;
        Ok(match self {
            Self::Detector(detector) => detector.to_bytes(),
            _ => with_model!(self, model => model.to_bytes()),
        })
    }

    /// Deserializes `bytes` as the same model type as `self`.
    pub fn deserialize_same_variant(&self, bytes: &[u8]) -> Result<Self> {
        Ok(match self {
            Self::ContextTree(_) => Self::ContextTree(ContextTree::from_bytes(bytes)?.into()),
            Self::Detector(_) => Self::Detector(Detector::from_bytes(bytes)?),
            Self::Forecaster(_) => Self::Forecaster(Forecaster::from_bytes(bytes)?.into()),
            Self::Rls(_) => Self::Rls(Rls::from_bytes(bytes)?.into()),
        })
    }
}

impl Detector {
    /// Serializes the detector's state as MessagePack: the payload of a saved file.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode::<_, detector::Detector>(self)
    }

    /// Deserializes and validates the output of `to_bytes`. Within a release, resuming is bit-identical.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode::<_, detector::Detector>(bytes, |version, state| match version {
            1 => Err(Error::Corrupt("it does not contain a detector".into())),
            _ => parse::<detector_v2::Detector>(state).map(Into::into),
        })
    }
}

impl Forecaster {
    bytes_methods!(v1::Forecaster, v2::Forecaster, v3::Forecaster);
}

impl Rls {
    bytes_methods!(v1::Rls, v2::Rls, v3::Rls);
}

impl<P: NodePredictors + Clone + Serialize + DeserializeOwned> ContextTree<P> {
    bytes_methods!(v1::ContextTree<P>, v2::ContextTree<P>, v3::ContextTree<P>);
}
