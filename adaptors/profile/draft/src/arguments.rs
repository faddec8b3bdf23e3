//! Which parameter of a vendor's function is which of NCCL's or CUDA's.

use cclkit_nccl_like::engine::{Kind, Prototype};
use cclkit_profile::{may_omit, plain, spell};

use crate::header::{Base, Function, Type, Variable};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Number,
    Buffer,
    Handle,
    Id,
}

/// Each of our parameters, and parts of the names that vendors give it or its type.
const ROLES: &[(&str, Class, &str)] = &[
    ("comm", Class::Handle, "comm ctx context"),
    ("stream", Class::Handle, "stream queue"),
    ("event", Class::Handle, "event notifier"),
    ("executable", Class::Handle, "exec"),
    ("graph", Class::Handle, "graph"),
    ("id", Class::Id, "id rootinfo"),
    ("send", Class::Buffer, "send src source input"),
    ("src", Class::Buffer, "src source from"),
    ("recv", Class::Buffer, "recv dst dest out"),
    ("dst", Class::Buffer, "dst dest"),
    ("memory", Class::Buffer, "ptr mem"),
    ("buffer", Class::Buffer, "buf ptr addr"),
    ("handle", Class::Buffer, "handle"),
    ("factor", Class::Buffer, "scalar factor"),
    ("dtype", Class::Number, "datatype dtype"),
    ("op", Class::Number, "op"),
    ("residence", Class::Number, "residence"),
    ("kind", Class::Number, "kind dir type"),
    ("state", Class::Number, "err state status result"),
    ("code", Class::Number, "err status result code"),
    ("version", Class::Number, "version"),
    ("capturing", Class::Number, "status capturing"),
    ("mode", Class::Number, "mode"),
    ("root", Class::Number, "root"),
    ("peer", Class::Number, "peer rank dst dest src source"),
    ("count", Class::Number, "count cnt size num len elem"),
    ("bytes", Class::Number, "size sz byte count len"),
    ("ranks", Class::Number, "ranks nrank numrank ranknum world size ndev count"),
    ("rank", Class::Number, "rank"),
    ("device", Class::Number, "dev index ordinal"),
];

/// A function's arguments as a profile writes them.
pub(crate) struct Arguments<'a> {
    pub(crate) words: Vec<String>,
    /// What is only a guess.
    pub(crate) doubts: Vec<String>,
    roles: Vec<(&'static str, &'a Type)>,
}

#[derive(Clone, Copy)]
struct Role {
    parameter: &'static (&'static str, Kind),
    class: Class,
    hints: &'static str,
}

impl Role {
    fn fits(&self, Type { base, pointers, .. }: &Type) -> bool {
        let is_unknown = *base == Base::Unknown;
        let fits = match self.class {
            Class::Number => matches!(base, Base::Number(_) | Base::Enum(_)) && *pointers <= 1,
            Class::Buffer => matches!(base, Base::Void | Base::Number(1)) && *pointers > 0,
            Class::Handle => matches!(base, Base::Void | Base::Record(_)) && *pointers > 0,
            Class::Id => matches!(base, Base::Record(_) | Base::Void | Base::Number(1)),
        };
        is_unknown || fits && (self.parameter.1 != Kind::Out || *pointers > 0)
    }

    fn is_hinted_by(&self, name: &str) -> bool {
        self.hints.split(' ').any(|hint| plain(name).contains(hint))
    }

    /// Whether the function takes the address of what NCCL's takes.
    fn is_by_address(&self, kind: &Type) -> bool {
        let is_named_outright =
            ["void", "char"].contains(&&*kind.name) || kind.base == Base::Record(kind.name.clone());
        match self.class {
            Class::Number | Class::Id => kind.pointers > 0,
            Class::Buffer => kind.pointers > 1,
            Class::Handle if matches!(kind.base, Base::Record(_)) => kind.pointers > 1,
            Class::Handle => kind.stars > usize::from(is_named_outright),
        }
    }
}

impl<'a> Arguments<'a> {
    /// An error says what the function lacks.
    pub(crate) fn of(
        prototype: &Prototype,
        function: &'a Function,
        has_streams: bool,
    ) -> Result<Self, String> {
        let role = |parameter: &'static (&str, Kind)| {
            let &(_, class, hints) = ROLES.iter().find(|(name, ..)| *name == parameter.0)?;
            Some(Role { parameter, class, hints })
        };
        let mut free = Vec::from_iter(prototype.parameters.iter().filter_map(role));
        let (theirs, mut doubts) = (&function.parameters, Vec::new());
        let mut taken: Vec<Option<Role>> = vec![None; theirs.len()];

        while let Some((role, place)) = next_match(&free, theirs, &taken) {
            taken[place] = Some(free.remove(role));
        }
        for role in free.into_iter().filter(|it| !may_omit(prototype, it.parameter.0, has_streams))
        {
            let name = role.parameter.0;
            let place =
                (0..theirs.len()).find(|&at| taken[at].is_none() && role.fits(&theirs[at].kind));
            taken[place.ok_or(format!("no parameter fits `{name}`"))?] = Some(role);
            doubts.push(format!("the place of `{name}` is a guess"));
        }

        let takes_comms = theirs.iter().zip(&taken).any(|(theirs, role)| {
            role.is_some_and(|role| role.parameter.0 == "comm" && role.is_by_address(&theirs.kind))
        });
        let (mut words, mut roles) = (Vec::new(), Vec::new());
        for (theirs, role) in theirs.iter().zip(taken) {
            roles.extend(role.map(|role| (role.parameter.0, &theirs.kind)));
            words.push(match role {
                Some(role) if role.is_by_address(&theirs.kind) => format!("&{}", role.parameter.0),
                Some(role) => spell(role.parameter),
                None => extra(theirs, takes_comms).unwrap_or_else(|| {
                    let name =
                        if theirs.name.is_empty() { &theirs.kind.name } else { &theirs.name };
                    doubts.push(format!("`{name}` is given 0"));
                    "0".to_owned()
                }),
            });
        }
        Ok(Self { words, doubts, roles })
    }

    pub(crate) fn type_of(&self, role: &str) -> Option<&'a Type> {
        self.roles.iter().find(|(name, _)| *name == role).map(|(_, kind)| *kind)
    }
}

/// A role and a parameter that only fit each other, by the best evidence there is.
fn next_match(
    free: &[Role],
    theirs: &[Variable],
    taken: &[Option<Role>],
) -> Option<(usize, usize)> {
    type Evidence<'a> = &'a dyn Fn(&Role, &Variable) -> bool;
    let evidence: [Evidence<'_>; 4] = [
        &|role, it| role.fits(&it.kind) && role.is_hinted_by(&it.name),
        &|role, it| {
            // A handle may be a number, as in `typedef uint64_t acmeStream_t`.
            let is_numbered = role.class == Class::Handle && it.kind.base == Base::Number(8);
            (is_numbered || role.fits(&it.kind)) && role.is_hinted_by(&it.kind.name)
        },
        &|role, it| {
            role.fits(&it.kind) && it.kind.is_const && ["send", "src"].contains(&role.parameter.0)
        },
        &|role, it| {
            role.fits(&it.kind) && free.iter().filter(|other| other.fits(&it.kind)).count() == 1
        },
    ];
    evidence.into_iter().find_map(|matches| {
        free.iter().enumerate().find_map(|(index, role)| {
            let mut places =
                (0..theirs.len()).filter(|&at| taken[at].is_none() && matches(role, &theirs[at]));
            places.next().filter(|_| places.next().is_none()).map(|place| (index, place))
        })
    })
}

/// The argument for a parameter that NCCL's function does not have, where the header settles it.
fn extra(parameter: &Variable, takes_comms: bool) -> Option<String> {
    let is_named = |hints: &[&str]| {
        matches!(parameter.kind.base, Base::Number(_))
            && hints.iter().any(|hint| plain(&parameter.name).contains(hint))
    };
    match parameter.kind.pointers {
        _ if parameter.value.is_some() => parameter.value.map(|value| value.to_string()),
        0 if takes_comms && is_named(&["num", "count", "ncomm"]) => Some("1".to_owned()),
        0 if is_named(&["dev"]) => Some("device".to_owned()),
        1 if is_named(&["dev"]) => Some("&device".to_owned()),
        _ => None,
    }
}
