//! Checking the caller's pointers. Each must be null, or valid for as long as the result is used.

use std::ffi::{CStr, c_char};

use crate::RecurraStatus;
use crate::status::{Result, guard, invalid};

/// Checks all that can be known of a pointer to `len` values, of which there is at least one.
pub(crate) fn check<T>(what: &str, pointer: *const T, len: usize) -> Result {
    if pointer.is_null() || !pointer.is_aligned() {
        let found = if pointer.is_null() { "null" } else { "a misaligned one" };
        return Err(invalid(what, "a pointer", found));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(what, "a length that fits in memory", len));
    }
    Ok(())
}

pub(crate) unsafe fn shared<'a, T>(what: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: it is not null, so it is valid.
    check(what, pointer, 1).map(|()| unsafe { &*pointer })
}

pub(crate) unsafe fn exclusive<'a, T>(what: &str, pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: it is not null, so it is valid and ours alone.
    check(what, pointer, 1).map(|()| unsafe { &mut *pointer })
}

pub(crate) unsafe fn slice<'a, T>(what: &str, pointer: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: it is not null, so it is valid for `len`.
    check(what, pointer, len).map(|()| unsafe { std::slice::from_raw_parts(pointer, len) })
}

/// Nothing else may use the values meanwhile.
pub(crate) unsafe fn slice_mut<'a, T>(what: &str, pointer: *mut T, len: usize) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    // SAFETY: it is not null, so it is valid for `len`.
    check(what, pointer, len).map(|()| unsafe { std::slice::from_raw_parts_mut(pointer, len) })
}

pub(crate) unsafe fn text<'a>(what: &str, pointer: *const c_char) -> Result<&'a str> {
    check(what, pointer, 1)?;
    // SAFETY: it is not null, so it ends in a zero.
    let bytes = unsafe { CStr::from_ptr(pointer) };
    bytes.to_str().map_err(|_| invalid(what, "UTF-8", format_args!("{bytes:?}")))
}

pub(crate) unsafe fn optional_text<'a>(what: &str, pointer: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { text(what, pointer) }).transpose()
}

/// Gives the caller what `make` makes, or null if that fails.
pub(crate) unsafe fn create<T>(result: *mut *mut T, make: impl FnOnce() -> Result<T>) -> RecurraStatus {
    guard(|| {
        check("the place for the result", result, 1)?;
        // SAFETY: it is not null, so it can be written.
        unsafe {
            result.write(std::ptr::null_mut());
            result.write(Box::into_raw(Box::new(make()?)));
        }
        Ok(())
    })
}

/// The object must be null, or come from [`create`] and not be used again.
pub(crate) unsafe fn free<T>(object: *mut T) {
    guard(|| {
        // SAFETY: the caller's promise.
        drop((!object.is_null()).then(|| unsafe { Box::from_raw(object) }));
        Ok(())
    });
}

/// Reports that there are `needed` values, and writes them unless the buffer is null.
///
/// # Safety
/// Each pointer must be null or writable: `length` for one value, and the buffer for its capacity.
pub(crate) unsafe fn hand_out<T: Copy>(
    needed: usize,
    (buffer, capacity): (*mut T, usize),
    length: *mut usize,
    values: impl FnOnce() -> Result<Vec<T>>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        *exclusive("the length", length)? = needed;
        match (buffer.is_null(), capacity >= needed) {
            (true, _) => {}
            (false, true) => slice_mut("the buffer", buffer, needed)?.copy_from_slice(&values()?),
            (false, false) => return Err(invalid("the capacity", format_args!("at least {needed}"), capacity)),
        }
    }
    Ok(())
}
