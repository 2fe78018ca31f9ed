//! Logs go to standard error, as text or as one JSON object a line. `HEADRACE_LOG` filters them.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn install(self) {
        let filter = EnvFilter::try_from_env("HEADRACE_LOG").unwrap_or_else(|_| "info".into());
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr);
        match self {
            Self::Text => logs
                .with_target(false)
                .with_ansi(std::io::stderr().is_terminal())
                .init(),
            Self::Json => logs.json().flatten_event(true).init(),
        }
    }

    /// Says why the command failed, whatever the filter lets through.
    pub fn report(self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        match self {
            Self::Text => eprintln!("error: {message}"),
            Self::Json => {
                let line = serde_json::json!({
                    "timestamp": headrace_table::Timestamp::now().to_string(),
                    "level": "ERROR",
                    "message": message,
                    "target": "headrace",
                });
                eprintln!("{line}");
            }
        }
    }
}
