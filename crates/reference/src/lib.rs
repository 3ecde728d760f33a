//! Plain f64 loops that Recurra's tests compare with.
