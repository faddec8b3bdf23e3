use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::*;

#[test]
fn a_path_that_cannot_be_written_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    for (path, cause) in [
        ("missing/report.json", "no such folder"),
        ("file/report.json", "Not a directory"),
        (".", "is a directory"),
        ("new/", "is a directory"),
        ("/proc/report.json", "cannot write"),
    ] {
        let path = folder.path().join(path);
        let error = OutputFile::new(&path).unwrap_err().to_string();
        assert!(error.contains(path.to_str().unwrap()) && error.contains(cause), "{error}");
    }
}

#[test]
fn the_check_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "earlier").unwrap();
    Destinations::new(Some(&old), Some(&new), None).unwrap();
    assert_eq!(fs::read_to_string(&old).unwrap(), "earlier");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_file_is_replaced_in_one_step_and_keeps_its_link_and_mode() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, "earlier").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let mut reader = fs::File::open(&file).unwrap();

    OutputFile::new(&link).unwrap().replace(b"later").unwrap();

    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!((&*seen, &*fs::read_to_string(&file).unwrap()), ("earlier", "later"));
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_device_is_written_into_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let output = OutputFile::new(&pipe).unwrap();
    let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
    output.replace(b"through").unwrap();
    assert_eq!(reader.join().unwrap(), "through");
}

#[test]
fn one_file_cannot_serve_twice() {
    let folder = tempfile::tempdir().unwrap();
    let (path, again) = (folder.path().join("out"), folder.path().join("./out"));
    let error = Destinations::new(Some(&path), None, Some(&again)).unwrap_err();
    assert!(error.to_string().contains("named twice"), "{error}");
    let json = Destinations::new(Some(&path), None, None).unwrap();
    assert!(json.spare(&again).is_err() && json.spare(Path::new("other")).is_ok());
}

#[test]
fn a_form_that_cannot_be_written_does_not_lose_the_others() {
    let (gone, kept) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let page = kept.path().join("report.html");
    let files =
        Destinations::new(Some(&gone.path().join("report.json")), None, Some(&page)).unwrap();
    drop(gone);
    assert!(files.write(&report_of([])).unwrap_err().to_string().contains("report.json"));
    assert!(fs::read_to_string(page).unwrap().ends_with("</html>"));
}
