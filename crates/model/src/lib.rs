//! Loads and runs recurrent model files on Recurra.
