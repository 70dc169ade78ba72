//! Tuned constants that the scripts in training/ can override.

/// Defines `TUNING`, a struct with one `f64` field per constant.
macro_rules! define_tuning {
    ($($(#[$doc:meta])* $name:ident = $value:literal;)*) => {
        pub struct Tuning {
            $($(#[$doc])* pub $name: f64,)*
        }

        #[cfg(not(feature = "tuning"))]
        pub const TUNING: Tuning = Tuning { $($name: $value,)* };

        /// For tuning: the environment variable `CTRS_name` overrides the constant `name`.
        #[cfg(feature = "tuning")]
        pub static TUNING: std::sync::LazyLock<Tuning> = std::sync::LazyLock::new(|| Tuning {
            $($name: std::env::var(concat!("CTRS_", stringify!($name)))
                .map_or($value, |text| text.parse().expect("a CTRS_* override must be a number")),)*
        });
    };
}
pub(super) use define_tuning;
