//! The executor protocol's encoding: what goes in comes out, protocol 1 stays as it is, and bad input is an error.

mod frozen;
mod malformed;
mod random;

use gangway_proto::frames::Decode;
use gangway_proto::session::{Down, Up};

use crate::random::Random;

#[test]
fn every_message_comes_out_as_it_went_in() {
    for seed in 0..200 {
        let mut random = Random::new(seed);
        for up in random.every_up() {
            assert_eq!(
                format!("{:?}", Up::decode(&up.clone().encode()).unwrap()),
                format!("{up:?}"),
                "seed {seed}"
            );
        }
        let (downs, mut list) = (random.every_down(), Vec::new());
        downs.iter().for_each(|down| down.append_to(&mut list));
        assert_eq!(format!("{:?}", Vec::<Down>::decode(&list).unwrap()), format!("{downs:?}"), "seed {seed}");
    }
}
