//! cclkit's own costs, each beside what it should be compared with.

mod kernels;
mod overhead;
mod routes;

fn main() {
    let mut criterion = criterion::Criterion::default().configure_from_args();
    overhead::measure(&mut criterion);
    kernels::measure(&mut criterion);
    routes::measure(&mut criterion);
    criterion.final_summary();
}
