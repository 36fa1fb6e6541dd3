//! Puts into words why some work could not fit even an idle cluster.

use gangway_admission::Shortfall;
use gangway_common::units::count;

pub fn describe(shortfall: &Shortfall, gang: bool) -> String {
    let Shortfall {
        needs,
        cluster,
        largest_slot,
        largest_executor,
        slots_that_fit,
        executors_apart,
        eligible_executors,
    } = shortfall;
    let has_enough = needs.vcores <= cluster.vcores
        && needs.memory <= cluster.memory
        && needs.named.iter().all(|(name, &units)| units <= cluster.of(name));
    if *eligible_executors == 0 {
        "every executor is excluded".into()
    } else if *executors_apart as usize > *eligible_executors {
        format!(
            "`tasks_per_executor` spreads it over {executors_apart} executors, and it may use {eligible_executors}"
        )
    } else if *slots_that_fit == 0 {
        let what = if *executors_apart > 0 { "`tasks_per_executor`" } else { "a task" };
        format!("{what} needs {largest_slot} on one executor, and the largest has {largest_executor}")
    } else if gang && !has_enough {
        format!("the gang needs {needs} at once, and the executors that it may use have {cluster}")
    } else if *executors_apart > 0 {
        format!("the gang needs {largest_slot} on each of {executors_apart} executors, and too few have that")
    } else {
        let slots = count(*slots_that_fit, "slot");
        format!(
            "the gang needs {needs} in slots of up to {largest_slot}, and the executors have room for {slots} of that size"
        )
    }
}
