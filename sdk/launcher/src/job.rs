//! The ranks' commands and their environments.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};

use cclkit_host::{Adaptor, Error, Options, Result};

use crate::guard::GUARDED_BY;
use crate::program::not_set;
use crate::supervise::{Children, Ending, supervise};

/// The most ranks on one machine, so that a slip of the finger cannot fill it with processes.
pub const MAX_RANKS: usize = 1024;

/// A program, ready to start as several ranks.
#[derive(Debug)]
pub struct Job {
    name: String,
    ranks: Vec<Command>,
    notes: Vec<String>,
    /// How many ranks may fail without ending the job.
    spare_ranks: usize,
}

impl Job {
    /// Each of the `ranks` gets its place in the job, and the variables that `adaptor` asks for.
    pub fn new(
        program: &OsStr,
        arguments: &[OsString],
        ranks: usize,
        adaptor: &Adaptor,
    ) -> Result<Self> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            let message = format!("a job has from 1 to {MAX_RANKS} ranks, not {ranks}");
            return Err(Error::invalid_argument(message));
        }
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|cause| Error::system("naming the job", cause))?;

        let mut job = Self {
            name: hex::encode(secret),
            ranks: Vec::new(),
            notes: Vec::new(),
            spare_ranks: 0,
        };
        for rank in 0..ranks {
            let needs = adaptor.rank_environment(rank, ranks).map_err(|error| {
                error.context(format_args!("{ranks} ranks of {:?}", adaptor.name()))
            })?;
            job.notes.extend(needs.note.filter(|note| !job.notes.contains(note)));
            let mut command = Command::new(program);
            command
                .args(arguments)
                .envs(not_set(needs.variables))
                .env("CCLKIT_RANK", rank.to_string())
                .env("CCLKIT_LOCAL_RANK", rank.to_string())
                .env("CCLKIT_WORLD_SIZE", ranks.to_string())
                .env("CCLKIT_JOB", &job.name)
                .env_remove(GUARDED_BY)
                .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
            job.ranks.push(command);
        }
        Ok(job)
    }

    /// Makes `adaptor` the ranks' default, by a name that holds in any working directory.
    pub fn choose(&mut self, adaptor: &Adaptor) {
        self.set("CCLKIT_ADAPTOR", &adaptor.choice());
    }

    /// Makes `options` the ranks' default.
    pub fn set_options(&mut self, options: &Options) {
        self.set("CCLKIT_OPTIONS", &options.to_string());
    }

    /// Lets the job go on after ranks fail, while at least `least` have not.
    pub fn set_min_ranks(&mut self, least: usize) -> Result<()> {
        let ranks = self.ranks.len();
        if !(1..=ranks).contains(&least) {
            let message = format!("{least} is not between 1 and the number of ranks, {ranks}");
            return Err(Error::invalid_argument(message));
        }
        self.spare_ranks = ranks - least;
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) {
        for command in &mut self.ranks {
            command.env(name, value);
        }
    }

    /// What the adaptor wants the user to know about the ranks' variables.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Runs the job to its end. This takes over the process's signals and children.
    pub fn run(self) -> Result<Ending> {
        supervise(self.ranks, Children::Ranks(&self.name, self.spare_ranks))
    }
}
