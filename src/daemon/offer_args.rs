//! What an executor offers, and to whom.

use anyhow::ensure;
use gangway_common::placement::{Taint, Traits, parse_own_label};
use gangway_common::units::parse_size;
use gangway_common::{Amounts, GPU, limits, resource_name};
use gangway_executor::{machine_gpus, machine_memory, machine_vcores};

#[derive(clap::Args)]
pub struct OfferArgs {
    /// The vcores to offer [default: what the machine or its cgroup allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::VCORES)))]
    pub vcores: Option<u32>,
    /// The memory to offer [default: what the machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// A named resource to offer; may be repeated [default: gpu, with those that are found]
    #[arg(long, value_name = "NAME=N", value_parser = parse_resource)]
    pub resource: Vec<(String, u32)>,
    /// Set by a `local` pool, whose executors share out one host's GPUs
    #[arg(long, value_name = "N", default_value_t = 0, hide = true)]
    skip_gpus: u32,
    /// A label for `node_selector` and `affinity`; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_own_label)]
    label: Vec<(String, String)>,
    /// Keeps off the work that does not tolerate it; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT")]
    taint: Vec<Taint>,
}

fn parse_resource(text: &str) -> Result<(String, u32), String> {
    let (name, units) = text.split_once('=').unwrap_or((text, ""));
    Ok((resource_name(name)?, units.parse().map_err(|_| "give a name and a whole number, like gpu=2")?))
}

impl OfferArgs {
    /// With the ids of the GPUs among it.
    pub fn capacity(&self) -> anyhow::Result<(Amounts, Vec<String>)> {
        let most = [self.resource.len(), self.label.len(), self.taint.len()].into_iter().max();
        ensure!(most <= Some(limits::TRAITS), "give at most {} resources, labels and taints", limits::TRAITS);
        let mut capacity = Amounts {
            vcores: self.vcores.unwrap_or_else(machine_vcores),
            memory: self.memory.unwrap_or_else(machine_memory),
            named: self.resource.iter().cloned().collect(),
        };
        ensure!(capacity.of(GPU) <= limits::VCORES, "an executor may offer at most {} GPUs", limits::VCORES);
        let gpus =
            machine_gpus(capacity.named.get(GPU).copied(), self.skip_gpus).map_err(anyhow::Error::msg)?;
        capacity.named.insert(GPU.into(), gpus.len() as u32);
        capacity.named.retain(|_, units| *units > 0);
        Ok((capacity, gpus))
    }

    pub fn traits(&self, name: &str) -> Traits {
        Traits::new(Some(name), self.label.clone(), self.taint.clone())
    }
}
