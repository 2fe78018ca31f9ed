//! `headrace status`: what the status page shows, for terminals, cron jobs and probes.

mod derived;
mod lakes;
mod layout;
mod master;
mod model;
mod view;
mod watch;
mod words;

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use headrace_master::{Problem, Status};

use self::master::Master;
pub(super) use self::words::visible;

#[derive(clap::Args)]
pub struct Args {
    /// The master's address [default: the config's `[server].listen`]
    #[arg(long, value_name = "URL")]
    at: Option<String>,
    /// Leave out other jobs. It is an error if this one is not listed
    #[arg(long, value_name = "NAME")]
    job: Vec<String>,
    /// Print the body of /v1/status, on one line
    #[arg(long)]
    json: bool,
    /// Keep the view up to date until Ctrl-C
    #[arg(long, group = "action")]
    watch: bool,
    /// Print only what is wrong. Exit with 1 if anything is, 2 if that is unknown, else 0
    #[arg(long, group = "action")]
    check: bool,
    /// Forget a job whose trainer will not return
    #[arg(long, value_name = "NAME", group = "action", conflicts_with_all = ["job", "json"])]
    remove_job: Option<String>,
    /// Forget an ingest node, a compactor, a deriver or a lake's follower that will not return
    #[arg(long, value_name = "ID", group = "action", conflicts_with_all = ["job", "json"])]
    remove_node: Option<String>,
    /// Forget a model's followers that have stopped and will not return
    #[arg(long, value_name = "NAME", group = "action", conflicts_with_all = ["job", "json"])]
    remove_model: Option<String>,
}

const EXIT_PROBLEM: i32 = 1;
const EXIT_UNKNOWN: i32 = 2;

pub async fn run(config: &Path, args: Args) -> Result<()> {
    if args.check {
        std::process::exit(check(config, &args).await.unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            EXIT_UNKNOWN
        }));
    }
    let master = Master::find(args.at.as_deref(), config)?;
    let output = if let Some(name) = &args.remove_job {
        master.remove("/v1/jobs", ("name", name)).await?;
        format!("removed the job {}", visible(name))
    } else if let Some(id) = &args.remove_node {
        master.remove("/v1/nodes", ("id", id)).await?;
        format!("removed the node {}", visible(id))
    } else if let Some(name) = &args.remove_model {
        master.remove("/v1/models", ("name", name)).await?;
        format!("removed the stopped followers of {}", visible(name))
    } else if args.watch {
        return watch::run(&master, &args).await;
    } else if args.json {
        master.status(&args.job).await?.json
    } else {
        view::lines(&master.status(&args.job).await?.status).join("\n")
    };
    Ok(writeln!(std::io::stdout(), "{output}")?)
}

/// Silent when all is well, because cron mails whatever is printed.
async fn check(config: &Path, args: &Args) -> Result<i32> {
    let master = Master::find(args.at.as_deref(), config)?;
    let answer = master.status(&args.job).await?;
    let report = if args.json {
        vec![answer.json]
    } else {
        let line = |problem: &Problem| visible(&format!("{} {}", problem.message, problem.remedy));
        failing(&answer.status).map(line).collect()
    };
    for line in report {
        // The exit code is the answer, whether or not anyone reads the report.
        _ = writeln!(std::io::stdout(), "{line}");
    }
    Ok(exit_code(&answer.status))
}

fn failing(status: &Status) -> impl Iterator<Item = &Problem> {
    status.problems.iter().filter(|problem| problem.fails_check)
}

fn exit_code(status: &Status) -> i32 {
    if failing(status).any(|problem| problem.kind != "table_unreadable") {
        return EXIT_PROBLEM;
    }
    status.table.error.as_ref().map_or(0, |_| EXIT_UNKNOWN)
}
