//! What each `start` of a command pool has printed, where every scheduler can read it.

use super::Files;

pub struct Receipts(pub Files);

impl Receipts {
    pub async fn keep(&self, launch: &str, printed: &[u8]) -> anyhow::Result<()> {
        let keep = "receipt AS (INSERT INTO gangway_receipts SELECT $2, $3 FROM fence
            ON CONFLICT (launch) DO UPDATE SET printed = excluded.printed)";
        self.0.change(keep, &[&launch, &printed]).await
    }

    pub async fn find(&self, launch: &str) -> anyhow::Result<Vec<u8>> {
        let rows = self.0.query("SELECT printed FROM gangway_receipts WHERE launch = $1", &[&launch]).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    pub async fn remove(&self, launch: &str) -> anyhow::Result<()> {
        self.0
            .change("receipt AS (DELETE FROM gangway_receipts USING fence WHERE launch = $2)", &[&launch])
            .await
    }
}
