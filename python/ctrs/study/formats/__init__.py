"""Storage formats of a study: one module of types per version, and the migrations."""
