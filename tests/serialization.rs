//! Models serialized by earlier releases still deserialize.

use ctrs::{ContextTree, Error, Forecaster, Rls};

/// Reads the `to_bytes` payload of a fixture file: see docs/formats.md.
fn read_payload(name: &str) -> Vec<u8> {
    let file = std::fs::read(format!("tests/streams/fixtures/{name}.ctrs")).unwrap();
    let header_length = u64::from_le_bytes(file[12..20].try_into().unwrap()) as usize;
    file[28 + header_length..file.len() - 32].to_vec()
}

macro_rules! assert_round_trip {
    ($model:ty, $name:literal) => {
        let mut migrated = <$model>::from_bytes(&read_payload($name)).unwrap();
        let mut reloaded = <$model>::from_bytes(&migrated.to_bytes()).unwrap();
        assert_eq!((migrated.steps(), migrated.n_inputs()), (200, Some(1)));
        assert_eq!(migrated.predict(&[0.5]), reloaded.predict(&[0.5]));
    };
}

#[test]
fn version_1_payloads_round_trip() {
    assert_round_trip!(Forecaster, "Forecaster-1");
    assert_round_trip!(ContextTree, "ContextTree-1");
    assert_round_trip!(Rls, "RLS-1");
}

#[test]
fn newer_version_and_wrong_model_type_are_rejected() {
    let mut bytes = Forecaster::default().to_bytes();
    assert!(matches!(Rls::from_bytes(&bytes), Err(Error::Corrupt(_))));
    bytes[1] += 1;
    let message = Forecaster::from_bytes(&bytes).unwrap_err().to_string();
    assert!(message.contains("format 4"), "{message}");
}
