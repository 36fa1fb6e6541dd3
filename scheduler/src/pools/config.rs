//! The scheduler's config file, which sets up its pools.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use gangway_common::placement::{Labels, Taint, Traits, parse_own_label};
use gangway_common::units::{parse_duration, parse_size};
use gangway_common::{Amounts, Digest, limits, resource_name};
use gangway_lifecycle::PoolSettings;
use serde::Deserialize;
use serde_json::Value;

use super::bootstrap::Program;
use super::{command, kubernetes, slurm};

const FILE_BYTES: u64 = 1 << 20;
const MOST_EXECUTORS: u32 = 100_000;
/// Executors' names become those of pods, and the values of labels.
const NAME_BYTES: usize = 30;

#[derive(Clone, Debug)]
pub struct PoolConfig {
    pub settings: PoolSettings,
    pub provider: ProviderConfig,
    pub program: Program,
    /// For each executor, all but its name, its access file and its work folder.
    pub flags: Vec<String>,
    /// Where each executor makes its work folder.
    pub work_dir: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ProviderConfig {
    Local,
    Command(command::Config),
    Kubernetes(Box<kubernetes::Config>),
    Slurm(slurm::Config),
}

impl ProviderConfig {
    pub fn name(&self) -> &'static str {
        match self {
            ProviderConfig::Local => "local",
            ProviderConfig::Command(_) => "command",
            ProviderConfig::Kubernetes(_) => "kubernetes",
            ProviderConfig::Slurm(_) => "slurm",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    pool: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    provider: String,
    #[serde(default)]
    min_executors: u32,
    initial_executors: Option<u32>,
    max_executors: Option<u32>,
    vcores: Option<u32>,
    memory: Option<String>,
    #[serde(default)]
    resources: BTreeMap<String, u32>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    taints: Vec<String>,
    backlog_timeout: Option<String>,
    idle_timeout: Option<String>,
    shuffle_tracking_timeout: Option<String>,
    launch_timeout: Option<String>,
    executor_uri: Option<String>,
    executor_sha256: Option<String>,
    #[serde(default)]
    executor_args: Vec<String>,
    work_dir: Option<String>,

    // Each of the rest belongs to one provider, which takes it out.
    start: Option<String>,
    stop: Option<String>,
    hosts: Option<Vec<String>>,
    image: Option<String>,
    namespace: Option<String>,
    secret: Option<String>,
    tolerations: Option<Value>,
    node_selector: Option<Labels>,
    pod_overrides: Option<Value>,
    time_limit: Option<String>,
    sbatch_args: Option<Vec<String>>,
    log_dir: Option<PathBuf>,
}

/// TOML, or YAML or JSON if the file's name says so.
pub fn read(path: &Path) -> anyhow::Result<Vec<PoolConfig>> {
    let read = || {
        let text = std::io::read_to_string(std::fs::File::open(path)?.take(FILE_BYTES + 1))?;
        ensure!(text.len() as u64 <= FILE_BYTES, "it may be at most 1 MiB");
        // TOML keeps a CR in a string of several lines, and to a shell that is part of a word.
        let text = text.replace("\r\n", "\n");
        let suffix = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let file: File = match suffix.as_str() {
            "yaml" | "yml" | "json" => {
                gangway_common::job_file::read_yaml(&text).map_err(anyhow::Error::msg)?.unwrap_or_default()
            }
            _ => toml::from_str(&text)?,
        };
        let mut names = BTreeSet::new();
        let check = |pool: Written| {
            let name = pool.name.clone();
            ensure!(names.insert(name.clone()), "two pools are named `{name}`");
            pool.check().with_context(|| format!("pool `{name}`"))
        };
        file.pool.into_iter().map(check).collect::<anyhow::Result<_>>()
    };
    read().with_context(|| format!("cannot use the config file {}", path.display()))
}

fn duration(field: &str, text: Option<String>) -> anyhow::Result<Option<Duration>> {
    text.map(|text| parse_duration(&text).map_err(|cause| anyhow!("`{field}`: {cause}"))).transpose()
}

impl Written {
    fn check(mut self) -> anyhow::Result<PoolConfig> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        ensure!(
            (1..=NAME_BYTES).contains(&self.name.len())
                && self.name.bytes().all(allowed)
                && !self.name.starts_with('-'),
            "a pool's name has 1 to {NAME_BYTES} lower-case letters, digits and hyphens"
        );
        let hosts = self.hosts.as_ref().map(|hosts| hosts.len() as u32);
        let max_executors = self.max_executors.or(hosts).context("it needs `max_executors`")?;
        ensure!(max_executors <= MOST_EXECUTORS, "`max_executors` may be at most {MOST_EXECUTORS}");
        ensure!(
            hosts.is_none_or(|hosts| max_executors <= hosts),
            "`max_executors` is more than there are `hosts`"
        );
        let initial_executors = self.initial_executors.unwrap_or(self.min_executors);
        ensure!(
            self.min_executors.max(initial_executors) <= max_executors,
            "`min_executors` and `initial_executors` may not be above `max_executors`"
        );
        let (capacity, taints) = (self.capacity()?, self.taints()?);
        let (provider, defaults) = (self.provider()?, PoolSettings::default());
        // A batch system's queue can be long, and to ask again would only lose the place in it.
        let patience = if matches!(provider, ProviderConfig::Slurm(_)) {
            Duration::from_secs(7 * 24 * 3600)
        } else {
            defaults.launch_timeout
        };
        Ok(PoolConfig {
            flags: self.flags(&capacity),
            program: self.program()?,
            settings: PoolSettings {
                name: self.name,
                min_executors: self.min_executors,
                initial_executors,
                max_executors,
                capacity,
                traits: Traits::new(None, self.labels, taints),
                backlog_timeout: duration("backlog_timeout", self.backlog_timeout)?
                    .unwrap_or(defaults.backlog_timeout),
                idle_timeout: duration("idle_timeout", self.idle_timeout)?,
                shuffle_tracking_timeout: duration(
                    "shuffle_tracking_timeout",
                    self.shuffle_tracking_timeout,
                )?,
                launch_timeout: duration("launch_timeout", self.launch_timeout)?.unwrap_or(patience),
            },
            provider,
            work_dir: self.work_dir,
        })
    }

    fn capacity(&self) -> anyhow::Result<Amounts> {
        let vcores = self.vcores.unwrap_or(1);
        ensure!((1..=limits::VCORES).contains(&vcores), "`vcores` must be from 1 to {}", limits::VCORES);
        let memory =
            self.memory.as_deref().map_or(Ok(0), parse_size).map_err(|cause| anyhow!("`memory`: {cause}"))?;
        let named = self
            .resources
            .iter()
            .filter(|&(_, &units)| units > 0)
            .map(|(name, &units)| Ok((resource_name(name)?, units)));
        Ok(Amounts {
            vcores,
            memory,
            named: named.collect::<Result<_, String>>().map_err(anyhow::Error::msg)?,
        })
    }

    fn taints(&self) -> anyhow::Result<Vec<Taint>> {
        let labels = self
            .labels
            .iter()
            .try_for_each(|(key, value)| parse_own_label(&format!("{key}={value}")).map(drop));
        labels
            .and_then(|()| self.taints.iter().map(|text| text.parse()).collect())
            .map_err(anyhow::Error::msg)
    }

    fn flags(&self, capacity: &Amounts) -> Vec<String> {
        let mut flags = vec![format!("--vcores={}", capacity.vcores)];
        flags.extend((capacity.memory > 0).then(|| format!("--memory={}B", capacity.memory)));
        // Or executors that share a host would each offer all its GPUs.
        flags.push("--resource=gpu=0".into());
        flags.extend(capacity.named.iter().map(|(name, units)| format!("--resource={name}={units}")));
        flags.extend(self.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
        flags.extend(self.taints.iter().map(|taint| format!("--taint={taint}")));
        flags.extend(self.executor_args.iter().cloned());
        flags
    }

    fn program(&self) -> anyhow::Result<Program> {
        let digest: Option<Digest> =
            self.executor_sha256.as_deref().map(str::parse).transpose().map_err(anyhow::Error::msg)?;
        let Some(uri) = &self.executor_uri else {
            ensure!(digest.is_none(), "`executor_sha256` needs `executor_uri`");
            return Ok(Program::Installed);
        };
        if uri == "scheduler" {
            ensure!(digest.is_none(), "`executor_sha256` is only for an archive, and not for \"scheduler\"");
            return Ok(Program::Served);
        }
        match url::Url::parse(uri).context("`executor_uri` must be a URI, or \"scheduler\"")?.scheme() {
            "http" if digest.is_none() => bail!("a plain http `executor_uri` needs `executor_sha256`"),
            "http" | "https" | "file" => Ok(Program::Archive(uri.clone(), digest)),
            scheme => bail!("`executor_uri` takes file:, http: and https:, and not {scheme}:"),
        }
    }

    fn provider(&mut self) -> anyhow::Result<ProviderConfig> {
        let provider = match self.provider.to_lowercase().as_str() {
            "local" => ProviderConfig::Local,
            "command" => ProviderConfig::Command(command::Config {
                start: self.start.take().context("it needs `start`")?,
                stop: self.stop.take(),
                hosts: self.hosts.take().unwrap_or_default(),
            }),
            "kubernetes" => ProviderConfig::Kubernetes(Box::new(kubernetes::Config {
                image: self.image.take().context("it needs `image`")?,
                namespace: self.namespace.take(),
                secret: self.secret.take(),
                tolerations: self
                    .tolerations
                    .take()
                    .map(|value| strictly("tolerations", value))
                    .transpose()?,
                node_selector: self.node_selector.take(),
                overrides: self
                    .pod_overrides
                    .take()
                    .map(|value| strictly("pod_overrides", value))
                    .transpose()?
                    .unwrap_or_default(),
            })),
            "slurm" => ProviderConfig::Slurm(slurm::Config::new(
                duration("time_limit", self.time_limit.take())?
                    .context("it needs `time_limit`, for each allocation")?,
                self.sbatch_args.take().unwrap_or_default(),
                self.log_dir.take(),
            )?),
            other => bail!("`provider` is local, command, kubernetes or slurm, and not `{other}`"),
        };
        let left = [
            (
                "command",
                "`start`, `stop` and `hosts`",
                self.start.is_some() || self.stop.is_some() || self.hosts.is_some(),
            ),
            (
                "kubernetes",
                "`image`, `namespace` and `secret`",
                self.image.is_some() || self.namespace.is_some() || self.secret.is_some(),
            ),
            (
                "kubernetes",
                "`tolerations`, `node_selector` and `pod_overrides`",
                self.tolerations.is_some() || self.node_selector.is_some() || self.pod_overrides.is_some(),
            ),
            (
                "slurm",
                "`time_limit`, `sbatch_args` and `log_dir`",
                self.time_limit.is_some() || self.sbatch_args.is_some() || self.log_dir.is_some(),
            ),
        ];
        match left.into_iter().find(|&(.., is_set)| is_set) {
            Some((owner, fields, _)) => bail!("{fields} are only for the provider `{owner}`"),
            None => Ok(provider),
        }
    }
}

/// Kubernetes' own types pass over a field that they do not know.
fn strictly<T: serde::de::DeserializeOwned>(field: &str, value: Value) -> anyhow::Result<T> {
    let mut unknown = None;
    let parsed = serde_ignored::deserialize(value, |path| unknown = Some(path.to_string().replace("?.", "")));
    match unknown {
        Some(path) => bail!("`{field}` has the unknown field {path}"),
        None => parsed.with_context(|| format!("`{field}`")),
    }
}
