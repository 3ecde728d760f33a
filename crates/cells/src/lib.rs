//! Recurra's cell equations (internal).
