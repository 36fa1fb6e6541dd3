//! The `kubernetes` provider: each executor is a pod.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::anyhow;
use gangway_common::placement::Labels;
use gangway_common::{Amounts, GPU};
use gangway_lifecycle::PoolSettings;
use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, Secret, Toleration};
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Bootstrap, Launch, Progress, Provider, last_words};

const PATIENCE: Duration = Duration::from_secs(60);
const CONTAINER: &str = "executor";
const EXECUTOR_LABEL: &str = "gangway/executor";
const SECRET_FOLDER: &str = "/etc/gangway";
const WORK_FOLDER: &str = "/var/lib/gangway";

#[derive(Clone, Debug)]
pub struct Config {
    pub image: String,
    pub namespace: Option<String>,
    pub secret: Option<String>,
    pub tolerations: Option<Vec<Toleration>>,
    pub node_selector: Option<Labels>,
    pub overrides: PodTemplateSpec,
}

pub struct Kubernetes {
    config: Config,
    bootstrap: Bootstrap,
    cluster: String,
    pool: String,
    capacity: Amounts,
    client: OnceCell<kube::Client>,
    /// Written anew in each life of the scheduler, since the token may have been rotated.
    secret: OnceCell<()>,
}

impl Kubernetes {
    pub fn new(config: Config, mut bootstrap: Bootstrap, cluster: &str, pool: &PoolSettings) -> Self {
        bootstrap.work_dir.get_or_insert_with(|| WORK_FOLDER.into());
        let (cluster, capacity, pool) = (cluster.to_owned(), pool.capacity.clone(), pool.name.clone());
        Kubernetes {
            config,
            bootstrap,
            cluster,
            pool,
            capacity,
            client: OnceCell::new(),
            secret: OnceCell::new(),
        }
    }

    async fn api<K>(&self) -> anyhow::Result<Api<K>>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        let connect = async || {
            let mut config = kube::Config::infer().await?;
            // By default it waits for ever, and the whole pool with it.
            config.read_timeout = Some(PATIENCE);
            anyhow::Ok(kube::Client::try_from(config)?)
        };
        let client = self.client.get_or_try_init(connect).await?.clone();
        let namespace =
            self.config.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Ok(Api::namespaced(client, &namespace))
    }

    fn pod_name(&self, executor: &str) -> String {
        format!("gangway-{}-{executor}", self.cluster)
    }

    fn secret_name(&self) -> String {
        self.config.secret.clone().unwrap_or_else(|| format!("gangway-{}-{}", self.cluster, self.pool))
    }

    fn pool_labels(&self) -> Labels {
        Labels::from([
            ("gangway/cluster".into(), self.cluster.clone()),
            ("gangway/pool".into(), self.pool.clone()),
        ])
    }

    /// The script holds the access file, so it is kept out of the pods' specs.
    async fn write_secret(&self) -> anyhow::Result<()> {
        let (name, script) =
            (self.secret_name(), k8s_openapi::ByteString(self.bootstrap.script(None).into()));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "labels": self.pool_labels() },
            "data": { "start.sh": script },
        });
        let patched = self
            .api::<Secret>()
            .await?
            .patch(&name, &PatchParams::apply("gangway").force(), &Patch::Apply(secret))
            .await;
        patched.map(drop).map_err(plainly)
    }

    fn pod(&self, name: &str) -> anyhow::Result<Pod> {
        let mut limits = BTreeMap::new();
        limits.extend((self.capacity.memory > 0).then(|| ("memory", self.capacity.memory.to_string())));
        limits.extend(
            (self.capacity.of(GPU) > 0).then(|| ("nvidia.com/gpu", self.capacity.of(GPU).to_string())),
        );
        let mut template: PodTemplateSpec = serde_json::from_value(json!({
            "metadata": { "labels": { "app.kubernetes.io/name": "gangway-executor" } },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "tolerations": self.config.tolerations,
                "nodeSelector": self.config.node_selector,
                "volumes": [
                    { "name": "access", "secret": { "secretName": self.secret_name() } },
                    { "name": "work", "emptyDir": {} },
                ],
                "containers": [{
                    "name": CONTAINER,
                    "image": self.config.image,
                    "command": ["sh", format!("{SECRET_FOLDER}/start.sh"), format!("--name={name}")],
                    "resources": { "requests": { "cpu": self.capacity.vcores.to_string() }, "limits": limits },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [
                        { "name": "access", "mountPath": SECRET_FOLDER, "readOnly": true },
                        { "name": "work", "mountPath": WORK_FOLDER },
                    ],
                }],
            },
        }))?;
        template.merge_from(self.config.overrides.clone());
        // No override may make a pod impossible to find again.
        let mut metadata = template.metadata.unwrap_or_default();
        metadata.name = Some(self.pod_name(name));
        metadata
            .labels
            .get_or_insert_default()
            .extend(self.pool_labels().into_iter().chain([(EXECUTOR_LABEL.into(), name.into())]));
        Ok(Pod { metadata, spec: template.spec, status: None })
    }
}

/// The server's own words, without the rest of its answer.
fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("Kubernetes refused: {}", status.message),
        error => anyhow!("cannot reach Kubernetes: {}", gangway_proto::transport::root_cause(&error)),
    }
}

fn progress(pod: Pod) -> Progress {
    let status = pod.status.unwrap_or_default();
    let in_words = |reason: Option<String>, message: Option<String>| {
        format!("{}{}", reason.unwrap_or_default(), last_words(message.unwrap_or_default().as_bytes()))
    };
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
    let mut states = containers.filter_map(|container| container.state);
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        let ended = states.filter_map(|state| state.terminated).find(|ended| ended.exit_code != 0);
        let (reason, message) =
            ended.map_or((status.reason, status.message), |ended| (ended.reason, ended.message));
        return Progress::Ended(format!("its pod has ended: {}", in_words(reason, message)));
    }
    let unscheduled = status
        .conditions
        .into_iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let waiting = || states.find_map(|state| state.waiting).map(|waiting| (waiting.reason, waiting.message));
    let wait = unscheduled.map(|condition| (condition.reason, condition.message)).or_else(waiting);
    Progress::Underway(
        wait.map(|(reason, message)| format!("its pod is waiting: {}", in_words(reason, message))),
    )
}

#[tonic::async_trait]
impl Provider for Kubernetes {
    async fn start(&self, launch: &Launch) -> anyhow::Result<()> {
        self.secret.get_or_try_init(|| self.write_secret()).await?;
        self.api()
            .await?
            .create(&PostParams::default(), &self.pod(&launch.name)?)
            .await
            .map(drop)
            .map_err(plainly)
    }

    async fn stop(&self, launch: &Launch) -> anyhow::Result<()> {
        match self.api::<Pod>().await?.delete(&self.pod_name(&launch.name), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop).map_err(plainly),
        }
    }

    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>> {
        let selector: Vec<_> =
            self.pool_labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
        let pods = self
            .api::<Pod>()
            .await?
            .list(&ListParams::default().labels(&selector.join(",")))
            .await
            .map_err(plainly)?;
        let describe =
            |pod: Pod| Some((pod.metadata.labels.as_ref()?.get(EXECUTOR_LABEL)?.clone(), progress(pod)));
        Ok(pods
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .filter_map(describe)
            .collect())
    }
}
