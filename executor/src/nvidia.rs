//! Finds this machine's GPUs, by `nvidia-smi` and by CUDA's rules for `CUDA_VISIBLE_DEVICES`.

use std::process::{Command, Stdio};

use gangway_common::VISIBLE_GPUS;
use itertools::Itertools;

/// What the id of a MIG slice starts with.
pub const SLICE: &str = "MIG-";

struct Card {
    index: String,
    uuid: String,
    /// In MIG mode only its slices can be used, and there may be none.
    slices: Option<Vec<String>>,
}

/// The ids of the GPUs to offer: those that this process may see, or `wanted` of them after the first `skipped`.
/// Each MIG slice counts as one.
pub fn machine_gpus(wanted: Option<u32>, skipped: u32) -> Result<Vec<String>, String> {
    if wanted == Some(0) {
        return Ok(Vec::new());
    }
    let cards = cards();
    let has_mig = cards.iter().any(|card| card.slices.is_some());
    let (ids, source): (Vec<_>, _) = match (std::env::var(VISIBLE_GPUS), wanted) {
        (Ok(visible), _) => (listed(&visible, &cards), VISIBLE_GPUS),
        // The operator's word is taken, since nvidia-smi need not be installed.
        (_, Some(wanted)) if !has_mig => {
            return Ok((skipped..skipped.saturating_add(wanted)).map(|id| id.to_string()).collect());
        }
        // Beside a slice, CUDA gives no index to a whole card.
        _ => {
            let ids = cards.iter().flat_map(|card| card.ids(if has_mig { &card.uuid } else { &card.index }));
            (ids.collect(), "nvidia-smi")
        }
    };
    let end = wanted.map_or(ids.len(), |wanted| skipped as usize + wanted as usize);
    let too_few = || format!("{end} GPUs are to be offered, but {source} lists {}", ids.len());
    ids.get(skipped as usize..end).map(<[String]>::to_vec).ok_or_else(too_few)
}

impl Card {
    fn ids(&self, whole: &str) -> Vec<String> {
        self.slices.clone().unwrap_or_else(|| vec![whole.to_owned()])
    }
}

/// As CUDA reads it: the list ends at the first entry that names no device, and a UUID may be cut short.
fn listed(visible: &str, cards: &[Card]) -> Vec<String> {
    let look_up = |entry: &str| {
        let is_uuid = entry.starts_with("GPU-");
        let card = cards.iter().find(|card| card.index == entry || is_uuid && card.uuid.starts_with(entry));
        let is_unchecked =
            entry.starts_with(SLICE) || cards.is_empty() && (is_uuid || entry.parse::<u32>().is_ok());
        card.map(|card| card.ids(entry)).or_else(|| is_unchecked.then(|| vec![entry.to_owned()]))
    };
    visible.split(',').map(str::trim).map_while(look_up).flatten().unique().collect()
}

fn cards() -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for line in nvidia_smi(&["-L"]).lines().map(str::trim) {
        let uuid = line.rsplit_once("(UUID: ").map_or("", |(_, rest)| rest.trim_end_matches(')')).to_owned();
        if let Some((index, _)) = line.strip_prefix("GPU ").and_then(|rest| rest.split_once(':')) {
            cards.push(Card { index: index.to_owned(), uuid, slices: None });
        } else if let Some(card) = cards.last_mut().filter(|_| uuid.starts_with(SLICE)) {
            card.slices.get_or_insert_default().push(uuid);
        }
    }
    if cards.iter().any(|card| card.slices.is_none()) {
        let modes = nvidia_smi(&["--query-gpu=index,mig.mode.current", "--format=csv,noheader"]);
        for card in &mut cards {
            if modes.lines().any(|line| line.strip_suffix(", Enabled") == Some(&card.index)) {
                card.slices.get_or_insert_default();
            }
        }
    }
    cards
}

/// Empty where there is none.
fn nvidia_smi(arguments: &[&str]) -> String {
    let ran = Command::new("nvidia-smi").args(arguments).stdin(Stdio::null()).output();
    ran.map(|ran| String::from_utf8_lossy(&ran.stdout).into_owned()).unwrap_or_default()
}
