//! Condensing methods, which select or generate a few prototypes on which 1-NN is about as accurate
//! as on all the rows.

mod centroide;
mod chen;
mod drop3;
mod fcnn;
mod hart;
mod lvq;
mod maxncn;
mod mixtgauss;
mod mixture;
mod ncn_groups;
mod space_partition;

pub use centroide::Centroide;
pub use chen::{chen, rsp3};
pub use drop3::drop3;
pub use fcnn::fcnn;
pub use hart::hart;
pub use lvq::{Lvq, LvqVariant};
pub use maxncn::{consistent, iterative_k_neighbors, iterative_max_ncn, max_ncn, reconsistent};
pub use mixtgauss::MixtGauss;
pub use ncn_groups::GroupSizeLimit;
