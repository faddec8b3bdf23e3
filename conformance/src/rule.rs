//! The numbered rules of `docs/contract.md`.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

macro_rules! rules {
    ($($name:ident = ($number:literal, $text:literal),)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub(crate) enum Rule {
            $($name = $number,)+
        }

        impl Rule {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),+];

            /// The rule's heading in the contract.
            pub(crate) fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)+
                }
            }
        }
    };
}

rules! {
    Moves = (1, "calls that only copy data deliver every bit to the right place"),
    AllToAllV = (2, "all_to_all_v honours each count and offset"),
    SendRecv = (3, "a recv gets the matching send"),
    Sum = (4, "sum adds every rank's input"),
    Prod = (5, "prod multiplies every rank's input"),
    MinMax = (6, "min and max compare in the dtype's own order"),
    Avg = (7, "avg divides the sum by the number of ranks"),
    PreMulSum = (8, "premulsum scales each rank's input by that rank's factor, then sums"),
    Precision = (9, "floats are reduced in at least their own precision"),
    NotFinite = (10, "NaN and infinity are not lost"),
    SameBits = (11, "all_reduce gives every rank the same bits"),
    NoOverrun = (12, "a call writes nothing outside its output"),
    InputKept = (13, "a call leaves its input unchanged"),
    InPlace = (14, "in place gives the same result as out of place"),
    Alignment = (15, "buffers may start at any element"),
    Large = (16, "sizes and counts do not stop at 32 bits"),
    AfterEarlierWork = (17, "a call happens after the earlier work on its stream"),
    BeforeLaterWork = (18, "a call is complete before the later work on its stream"),
    BackToBack = (19, "calls need no sync between them, however late a rank is"),
    Streams = (20, "calls on one communicator keep their order across streams"),
    Communicators = (21, "communicators do not disturb each other"),
    Threads = (22, "any thread may call"),
    ManyCalls = (23, "a communicator takes any number of calls"),
    Batch = (24, "the transfers of a batch progress together"),
    Barrier = (25, "no rank leaves a barrier before every rank has reached it"),
    IndependentTransfers = (26, "independent transfers do not hold each other up"),
    Init = (27, "open and init depend only on their arguments"),
    Release = (28, "dropping a communicator releases what it held"),
    Split = (29, "split orders each colour's ranks by key, then by their old rank"),
    DeadPeer = (30, "a dead peer ends the calls that wait for it"),
    Abort = (31, "abort ends a stuck call, from any thread"),
    ErrorsSurface = (32, "what failed is never reported as success"),
    Claims = (33, "what the capabilities declare works"),
    Deterministic = (34, "the same inputs give the same bits every time"),
    Finishes = (35, "a legal call finishes"),
    OwnMessages = (36, "a collective never matches a program's own message"),
    FirstUse = (37, "only a first use waits before it returns"),
    Thresholds = (40, "results are right on both sides of a change of algorithm"),
    NoLeaks = (41, "calls, streams, events and memory leave nothing behind"),
    Capacity = (42, "a device holds as many communicators and streams as it declares"),
    Waits = (43, "only the time limit ends a wait"),
    NoStrayReads = (44, "a call reads nothing outside its buffers"),
    FloatMode = (45, "the calling thread's floating-point mode is left as it was"),
    Signals = (46, "the program's signal handlers are left as they were"),
    Workloads = (47, "the calls of real frameworks give the right results"),
    OutlivesPeer = (50, "a peer's death crashes no other rank"),
    Overflow = (51, "a sum that overflows is infinite"),
    Subnormals = (52, "subnormal numbers are kept"),
    NothingRuns = (53, "nothing runs at capture"),
    Replay = (54, "each launch of a graph makes its calls on the data that is there then"),
    LaunchOrder = (55, "launches and eager calls on one communicator keep their order"),
    SeparateGraphs = (56, "two graphs do not share state"),
    FirstCaptured = (57, "a communicator's first call may be a captured one"),
    Registration = (58, "registering a buffer changes no result"),
    Deregistration = (59, "nothing of a registration outlasts it"),
    CurrentDevice = (60, "the calling thread's current device is left as it was"),
    Recovery = (63, "the ranks that are left can make a new communicator after a failure"),
    FailedRelease = (64, "dropping a failed communicator releases what it held"),
    Copies = (66, "memory holds what is copied into it"),
    Interrupted = (67, "a signal does not make a call fail"),
}

impl Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "R{}", *self as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_are_those_of_the_contract() {
        let contract = include_str!("../../docs/contract.md").replace('`', "").to_lowercase();
        for rule in Rule::ALL {
            let row = format!("| {rule} | **{}", rule.text()).to_lowercase();
            assert!(contract.contains(&row), "{row}");
        }
        assert_eq!(contract.matches(" | **").count(), Rule::ALL.len());
    }
}
