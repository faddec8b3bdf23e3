//! Prints the first COUNT generated defects, one a line: the seed, the call, the dtype and the
//! world size that show it (`*` for any), and what it does.

use cclkit_defects::Draw;

fn main() {
    let count =
        std::env::args().nth(1).and_then(|text| text.parse().ok()).expect("usage: draws COUNT");
    for seed in 0..count {
        let draw = Draw::new(seed);
        let dtype = draw.dtype().map_or("*", |dtype| dtype.name());
        let ranks = draw.world_size().map_or("*".to_owned(), |ranks| ranks.to_string());
        println!("{seed} {} {dtype} {ranks} {draw}", draw.call());
    }
}
