//! The CA and the tokens, which all the schedulers of a database share.

use anyhow::Context;
use tokio_postgres::Client;

use crate::secrets::Secrets;

/// Returns those that the database then has, which are `own` only if it had none.
pub async fn offer(client: &Client, own: Secrets) -> anyhow::Result<Secrets> {
    store(client, own, "NOTHING").await
}

pub async fn replace(client: &Client, own: Secrets) -> anyhow::Result<Secrets> {
    store(client, own, "UPDATE SET value = excluded.value").await
}

async fn store(client: &Client, own: Secrets, on_conflict: &str) -> anyhow::Result<Secrets> {
    let names = ["ca", "client_token", "executor_token"];
    let values = [serde_json::to_string(&(own.ca, own.ca_key))?, own.client_token, own.executor_token];
    let offer = format!(
        "INSERT INTO gangway_secrets SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT (name) DO {on_conflict}"
    );
    client.execute(&offer, &[&&names[..], &&values[..]]).await?;
    let mut values = Vec::<String>::new();
    for name in names {
        values.push(
            client
                .query_one("SELECT value FROM gangway_secrets WHERE name = $1", &[&name])
                .await?
                .try_get(0)?,
        );
    }
    let (ca, ca_key) =
        serde_json::from_str(&values[0]).ok().context("the `ca` in gangway_secrets is damaged")?;
    Ok(Secrets { ca, ca_key, client_token: values[1].clone(), executor_token: values[2].clone() })
}
