//! What a run found, and the forms in which it is shown.

mod data;

pub use data::{
    CaseReport, Finding, LibraryInfo, ReferenceInfo, ReferenceKind, Report, Route, Status, Subject,
    Summary,
};
