//! CSV files, as people save them.

use std::fs::File;

use crate::protobuf::Onnx;
use crate::support::Folder;

fn read(folder: &Folder, columns: usize, table: impl AsRef<[u8]>, options: &str) -> Vec<f32> {
    folder.write("in.csv", table);
    folder.succeed(&format!("run copy{columns}.json --input in.csv --output out.csv {options}"));
    folder.text("out.csv").lines().flat_map(|line| line.split(',')).map(|value| value.parse().expect(value)).collect()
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
        b"5 Minutes,Lane 1 Flow\r\r\n1.5,-2\r\r\n\r\r\n0.25,4\r\r\n",
        b"Report;2024;\n;;\n\"left\nside\";right;\nm/s;kg;\n1,5;-2;\n0,25;4;\n;;\n",
        b"Messung\n1,5;-2\n0,25;4\n",
        b"Run 5\n1,5 -2\n0,25 4\n",
        b"Station,7,north\nleft,right\n1.5,\t-2\n0.25,\t4\n",
        b"Readings,,\n,,\n,1.5,-2\n,0.25,4\n",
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
fn one_column_reads_with_either_mark() {
    let folder = Folder::new();
    for table in [
        "1.05\n2.5\n\n,\n",
        "5 Minutes\n1.05\n2.5",
        "1,05\n2,5\n",
        "Temperatur\n1,05\n2,5\n",
        "Readings of the day\n\n1.05\n2.5",
        "x;\n1,05;\n2,5;\n",
    ] {
        assert_eq!(read(&folder, 1, table, ""), [1.05, 2.5], "{table}");
    }
    folder.write("in.csv", "0.5\nnan\n");
    let (_, notes) = folder.succeed("run copy1.json --input in.csv --output out.csv");
    assert!(notes.contains("line 2 holds `nan`") && notes.contains("NaN or infinity, first at step 1"), "{notes}");
}

#[test]
fn dates_text_and_indices_are_labels() {
    let folder = Folder::new().with_series_model(2);
    for (table, header, labels) in [
        ("date,a,b\n2024-01-01,1,2\n2024-01-02,3,4\n", "date", ["2024-01-01", "2024-01-02"]),
        (",a,b\n7,1,2\n8,3,4\n", "", ["7", "8"]),
        (",0,1\n0,1,2\n1,3,4\n", "", ["0", "1"]),
        ("Unnamed: 0,a,b\n0,1,2\n1,3,4\n", "Unnamed: 0", ["0", "1"]),
        ("date,0,1\n1/2/24,1,2\n1/3/24,3,4\n", "date", ["1/2/24", "1/3/24"]),
        ("a b\n\"1\" 1 2\n\"2\" 3 4\n", "", ["1", "2"]),
        ("Date,a,b\n20240101,1,2\n20240102,3,4\n", "Date", ["20240101", "20240102"]),
        ("timestamp,a,b\n1700000000,1,2\n1700000060,3,4\n", "timestamp", ["1700000000", "1700000060"]),
        ("Tag;a;Ort;b\n1.1.2024;1,0;Köln, Süd;2\n2.1.2024;3;;4\n", "Tag,Ort", ["1.1.2024,\"Köln, Süd\"", "2.1.2024,"]),
        (",773869,767541\n2012-03-01,1,2\n2012-03-02,3,4\n", "", ["2012-03-01", "2012-03-02"]),
        (",1,2\n0,1,2\n1,3,4\n", "", ["0", "1"]),
        ("month,101,205\nJan,1,2\nFeb,3,4\n", "month", ["Jan", "Feb"]),
        (",,a,b\n0,0,1,2\n0,1,3,4\n", ",", ["0,0", "0,1"]),
        ("a\tb\n2024-01-01\t1\t2\n2024-01-02\t3\t4\n", "", ["2024-01-01", "2024-01-02"]),
        ("a,b,tag\n1.0,2.0,x|7\n3.0,4.0,y|8\n", "tag", ["x|7", "y|8"]),
        ("Jan 2020,1,2\nFeb 2020,3,4\n", "label", ["Jan 2020", "Feb 2020"]),
        ("Price,a,b\nTicker,X,X\nDate,,\n1-Jan,1,2\n2-Jan,3,4\n", "Date", ["1-Jan", "2-Jan"]),
    ] {
        folder.write("in.csv", table);
        let expected = format!("{header},y_0,y_1\n{},1.0,2.0\n{},3.0,4.0\n", labels[0], labels[1]);
        assert_eq!(folder.succeed("run relu2.onnx --input in.csv --output -").0, expected, "{table}");
    }
    // Dates start again with each series of a panel.
    folder.write("in.csv", "date,a,b\n20240101,1,2\n20240201,3,4\n20240101,5,6\n");
    let rows = "date,y_0,y_1\n20240101,1.0,2.0\n20240201,3.0,4.0\n20240101,5.0,6.0\n";
    assert_eq!(folder.succeed("run relu2.onnx --input in.csv --output -").0, rows);
    folder.write("in.csv", "time,a\n1,2\n3,4\n");
    assert_eq!(folder.succeed("run relu2.onnx --input in.csv --output -").0, "1.0,2.0\n3.0,4.0\n");
}

#[test]
fn columns_are_picked_and_ordered() {
    let folder = Folder::new().with_series_model(2);
    folder.write("in.csv", "day,Low,gaps,high,open\nMon,1,,2,True\nTue,3,9%,4,False\n");
    for (columns, rows) in
        [("high,low", "Mon,True,2.0,1.0\nTue,False,4.0,3.0\n"), ("open,2", "Mon,1.0,1.0\nTue,0.0,3.0\n")]
    {
        let found = folder.succeed(&format!("run relu2.onnx --input in.csv --columns {columns} --output -")).0;
        assert_eq!(found.split_once('\n').unwrap().1, rows);
    }
    folder.fail("run relu2.onnx --input in.csv --output -", 1, &["line 2", "`gaps`", "--columns"]);
    folder.fail("run relu2.onnx --input in.csv --columns low,hihg --output -", 1, &["`hihg`", "`high`"]);
    folder.write("in.csv", "date,0,1,2\n2024-01-01,1,2,3\n");
    folder.fail("run relu2.onnx --input in.csv --columns 3,2 --output -", 1, &["`3`", "`0`"]);
    folder.fail("run copy1.json --input guitar.wav --columns 1 --output -", 1, &["--columns", "table"]);
}

#[test]
fn a_frame_has_the_labels_of_its_last_row() {
    let folder = Folder::new();
    folder.write("sum.onnx", Onnx::new("ReduceSum", &["total"]).input("x").file());
    folder.write("in.csv", "day,x\nMon,1\nTue,2\nWed,3\nThu,4\nFri,5\n");
    for (options, rows) in [
        ("--window 2", "Tue,3.0\nThu,7.0\nFri,9.0\n"),
        ("--window 4 --hop 1", "Thu,10.0\nFri,14.0\n"),
        ("", "Fri,15.0\n"),
    ] {
        let mut command = folder.command(&format!("run sum.onnx --input - --output - {options}"));
        let found = command.stdin(File::open(folder.path("in.csv")).unwrap()).output().unwrap();
        assert_eq!(
            (String::from_utf8(found.stdout).unwrap(), &found.stderr[..]),
            (format!("day,total\n{rows}"), &[][..])
        );
    }
}

#[test]
fn a_first_row_that_counts_is_asked_about() {
    let folder = Folder::new();
    for (columns, table) in [
        (2, "0,1\n5,6\n"),
        (2, "0;1\n5.5;6\n"),
        (1, "0\n0.5\n"),
        (2, "2019,2020\n5,6.5\n"),
        (2, "1,2\n1.5,2.5\n3.0,4.5\n"),
    ] {
        folder.write("in.csv", table);
        folder.fail(
            &format!("run copy{columns}.json --input in.csv --output out.csv"),
            1,
            &["line 1", "--header", "--no-header"],
        );
        let [data, all] = ["--header", "--no-header"].map(|option| read(&folder, columns, table, option));
        assert_eq!((all.len(), &all[columns..]), (table.lines().count() * columns, &data[..]));
    }
    assert_eq!(read(&folder, 2, "a,b\n0,1\n", ""), [0.0, 1.0]);
    assert_eq!(read(&folder, 2, "# counts\n10,20\n30,40\n", ""), [10.0, 20.0, 30.0, 40.0]);
}

#[test]
fn a_missing_step_is_an_error() {
    let folder = Folder::new();
    for (columns, table, line) in [
        (2, "a,b\n,\n1.5,2\n", "line 2"),
        (2, ",\n1.5,2\n", "line 1"),
        (2, "a;b\r1,5;2\r;\r3;4\r", "line 3"),
        (2, "date,a,b\n2024-01-01,,\n2024-01-02,1,2\n", "line 2"),
        (2, "who,a,b\nAl,NA,NA\nBo,1,2\n", "line 2"),
        (1, "x\n0.1\n\"\"\n0.3\n", "line 3"),
        (1, "x\n0.1\n0.2\n\n0.3\n", "line 4"),
        (1, "x\n\n0.1\n0.3\n", "line 2"),
        (2, "a,b\n1.5,\n2,\n", "`b`"),
        (1, "date,v\n2024-01,:\n2024-02,2\n", "line 2"),
    ] {
        folder.write("in.csv", table);
        folder.fail(&format!("run copy{columns}.json --input in.csv --output out.csv"), 1, &[line, "fill it in"]);
    }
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
        ("a,b\n1.5,1e39\n", &["line 2", "1e39"]),
        ("a,b,price\n1.5,2,$5\n3,4,\"$1,200.50\"\n", &["line 2", "$5"]),
        ("date,a,b\n1 Jan,1.5,2\n2 Jan,3,4\nTotal,4.5,6\n", &["line 4", "Total"]),
        ("a,b,note\n1.5,2,\"oops\n3,4,fine\n", &["line 2", "quote"]),
        ("a,b\n1.5,2\na,b\n3,4\n", &["line 3"]),
        ("date,a,b\n1/9/24,Bad,Bad\n1/10/24,1,2\n", &["line 2", "Bad"]),
        ("m,a,b\nJan,1.5,2\nFeb,3,4\nAll,4.5,6\n", &["line 4", "All"]),
        ("m,a,b\n2024-01,1.5,2\n2024-02,3,4\nTotal 2024,4.5,6\n", &["line 4", "Total"]),
        ("a\tb\n1.234\t1\n987\t2\n", &["line 2", "--decimal"]),
        ("p,T (degC),rh\n996.5,8.02,93.3\n996.6,8.41,93.4\n", &["--columns"]),
        ("p,time_on_site,rh\n1,8,9\n2,3,9\n3,5,9\n", &["--columns"]),
    ] {
        folder.write("in.csv", table);
        folder.fail("run copy2.json --input in.csv --output out.csv", 1, words);
    }
    folder.write("in.csv", "level\nabout 1.5\n2.5\n3.5\n");
    folder.fail("run copy1.json --input in.csv --output out.csv", 1, &["line 2", "about 1.5"]);
}

#[test]
fn words_below_the_names_are_not_taken_for_units() {
    let folder = Folder::new();
    for (columns, table) in [(1, "load\nbroken\n1.5\n2\n"), (2, "left,right\nerror,offline\n1.5,2\n3,4\n")] {
        folder.write("in.csv", table);
        folder.fail(&format!("run copy{columns}.json --input in.csv --output out.csv"), 1, &["line 2", "--header"]);
        assert_eq!(read(&folder, columns, table, "--header")[..2], [1.5, 2.0]);
    }
}
