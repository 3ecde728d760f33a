//! Ctrl-C and other signals end the program without running destructors, which would leave its drafts behind.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

/// One thread removes them all, as a second could end the program before the first had finished.
fn paths() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the file at `path` if the program is interrupted.
pub fn remove_on_exit(path: PathBuf) -> io::Result<()> {
    let mut paths = paths();
    paths.push(path);
    if paths.len() == 1 { watch() } else { Ok(()) }
}

fn remove_all() {
    for path in paths().iter() {
        // The file may already be committed, and there is nobody left to report a failure to.
        let _ = fs::remove_file(path);
    }
}

#[cfg(unix)]
fn watch() -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    // A signal that is ignored, as under `nohup`, must stay so. Only Linux tells which are, in safe code.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_heeded = |&signal: &i32| mask.map_or(signal != SIGHUP, |ignored| ignored >> (signal - 1) & 1 == 0);
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(is_heeded))?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            remove_all();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// Rust opens files so that they can be removed while they are open.
#[cfg(windows)]
fn watch() -> io::Result<()> {
    /// What Windows gives a program that Ctrl-C ends.
    const STATUS_CONTROL_C_EXIT: u32 = 0xc000_013a;
    let handler = || {
        remove_all();
        std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
    };
    ctrlc::set_handler(handler).map_err(io::Error::other)
}
