//! Reaches Kubernetes' API server as kubectl would.

use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use kube::config::Kubeconfig;
use tonic::transport::Uri;

const PATIENCE: Duration = Duration::from_secs(60);

pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    // By default it waits for ever, and the whole pool with it.
    config.read_timeout = Some(PATIENCE);
    // kube holds `no_proxy` against the proxy's address, and not the server's.
    if let Ok(file) = Kubeconfig::read() {
        let proxy = proxy_in(file).or_else(|| proxy_for(&config.cluster_url));
        let with_scheme = |url: String| if url.contains("://") { url } else { format!("http://{url}") };
        config.proxy_url = proxy.map(|url| with_scheme(url).parse()).transpose()?;
    }
    Ok(kube::Client::try_from(config)?)
}

fn proxy_in(file: Kubeconfig) -> Option<String> {
    let current = file.current_context?;
    let context = file.contexts.into_iter().find(|context| context.name == current)?.context?;
    let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster)?.cluster?;
    cluster.proxy_url.filter(|url| !url.is_empty())
}

fn proxy_for(server: &Uri) -> Option<String> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().flat_map(std::env::var).find(|value| !value.is_empty())
    };
    let (proxy, exempt) = (variable("HTTPS_PROXY")?, variable("NO_PROXY").unwrap_or_default());
    // kubectl also takes `HOST:PORT` and `*.DOMAIN`, which the matcher does not.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let exempt: Vec<_> = exempt.split(',').map(|entry| entry.trim().trim_end_matches(&port)).collect();
    let matcher = Matcher::builder().https(&proxy).no(exempt.join(",").replace("*.", ".")).build_lossy();
    matcher.intercept(server).map(|_| proxy)
}
