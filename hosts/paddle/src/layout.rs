//! Where each entry lies in `C_DeviceInterface`. That changes with every release of Paddle, and only
//! the struct's size shows it.

use cclkit::{Error, ErrorKind, Result};

/// To add a release, run `layouts/measure` on it, and list the file here.
const RELEASES: &[(&str, Layout)] = &[("3.3", Layout(include_str!("../layouts/3.3.txt")))];

/// Lines of a name and its offset in bytes; `size` is the struct's.
#[derive(Clone, Copy)]
pub(crate) struct Layout(&'static str);

impl Layout {
    pub(crate) fn of_size(size: usize) -> Result<Self> {
        let fits = |(_, layout): &&(_, Self)| layout.offset("size").ok() == Some(size);
        RELEASES.iter().find(fits).map(|&(_, layout)| layout).ok_or_else(|| {
            let known: Vec<_> = RELEASES.iter().map(|&(release, _)| release).collect();
            Error::unsupported(format!(
                "this Paddle's device interface has an unknown layout, of {size} bytes"
            ))
            .with_help(format!("install paddlepaddle {}", known.join(" or ")))
        })
    }

    pub(crate) fn offset(self, name: &str) -> Result<usize> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once(' '));
        let offset = pairs.find(|pair| pair.0 == name).and_then(|pair| pair.1.parse().ok());
        offset.ok_or_else(|| {
            Error::new(
                ErrorKind::Internal,
                format!(
                    "a bug in cclkit: its description of Paddle's device interface has no {name}"
                ),
            )
        })
    }
}
