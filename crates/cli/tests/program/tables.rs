//! CSV files, as people save them.

use crate::support::Folder;

fn read(folder: &Folder, columns: usize, table: impl AsRef<[u8]>, options: &str) -> Vec<f32> {
    folder.write("in.csv", table);
    folder.succeed(&format!("run copy{columns}.json --input in.csv --output out.csv {options}"));
    folder.text("out.csv").lines().flat_map(|line| line.split(',')).map(|value| value.parse().unwrap()).collect()
}

#[test]
fn dialects_read_as_the_same_values() {
    let folder = Folder::new();
    let utf16: Vec<_> = "\u{feff}1.5\t-2\r\n0.25\t4\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for table in [
        &b"1.5,-2\n0.25,4"[..],
        b"\xef\xbb\xbf1.5,-2\r\n0.25,4\r\n\r\n",
        b"Readings\n\nleft,right\n\"1.5\", -2\n2.5e-1,+4\n",
        b"temp \xb0C;load\r1,5;-2\r0,25;4\r",
        b"# saved by numpy\n1.5 -2\n0.25   4\n",
        &utf16,
    ] {
        assert_eq!(read(&folder, 2, table, ""), [1.5, -2.0, 0.25, 4.0], "{}", table.escape_ascii());
    }
}

#[test]
fn a_doubtful_mark_needs_an_option() {
    let folder = Folder::new();
    folder.write("in.csv", "1,234;2\n3;4\n");
    folder.fail("run copy2.json --input in.csv --output out.csv", 1, &["line 1", "1,234", "--decimal"]);
    assert_eq!(read(&folder, 2, "1,234;2\n3;4\n", "--decimal comma"), [1.234, 2.0, 3.0, 4.0]);
}

#[test]
fn guesses_are_warned_of() {
    let folder = Folder::new();
    for (table, warning) in [
        ("0.1\n\"\"\n0.3\n", "line 2 is empty"),
        ("0\n0.1\n", "pandas"),
        ("1,05\n2,10\n", "`1,05` is read as one number"),
        ("0.5\nnan\n", "NaN or infinity, first at step 1"),
    ] {
        folder.write("in.csv", table);
        let (_, notes) = folder.succeed("run copy1.json --input in.csv --output out.csv");
        assert!(notes.contains(warning), "{notes}");
    }
    folder.write("in.csv", "0.0\n0.1\n\n,\n");
    assert_eq!(folder.succeed("run copy1.json --input in.csv --output out.csv").1, "");
}

#[test]
fn faults_name_their_line() {
    let folder = Folder::new();
    for (table, words) in [
        ("1.5,2\n3\n", &["line 2", "line 1 (2)", "found 1"][..]),
        ("a,b\n1.5,2\n3,x\n", &["line 3", "x"]),
        ("1.5,2\n3,\n", &["line 2"]),
        ("1.5x,2\n3,4\n", &["line 1", "1.5x"]),
        ("a,b\n", &["in.csv"]),
    ] {
        folder.write("in.csv", table);
        folder.fail("run copy2.json --input in.csv --output out.csv", 1, words);
    }
}
