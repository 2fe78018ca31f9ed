//! `--import MODULE`: runs a user's Python operators for a command.
//!
//! A *host* is a child process that has imported the modules. Each thread that is in an operator has
//! a host to itself. So no GIL is shared, and an operator that crashes or hangs costs only its own
//! block: its host is replaced.

mod audit;
mod host;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_array::ArrayRef;
use arrow_schema::DataType;
use headrace_settings::Span;
use headrace_transform::{Operator, OperatorError, register_operator};
use parking_lot::Mutex;

use self::host::{Declaration, Hosts};
use crate::python::find_python;

/// For each audited call, the fault that it found. Like the registry, it is the process's.
static AUDITS: Mutex<Vec<Option<String>>> = Mutex::new(Vec::new());

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A Python module, or a .py file, that defines operators for jobs to call. It can be repeated
    #[arg(long = "import", value_name = "MODULE")]
    modules: Vec<String>,
    /// How long such an operator may take over one block, or the modules to be imported
    #[arg(long, value_name = "TIME", default_value = "5m")]
    operator_timeout: Span,
}

impl ImportArgs {
    pub fn register(&self) -> Result<()> {
        self.register_with(false)
    }

    /// Also makes an operator fail if it gives two answers for one input, at several times the cost.
    pub fn register_audited(&self) -> Result<()> {
        self.register_with(true)
    }

    /// Fails if any audited call has, even one on a block that was only read ahead.
    pub fn conclude_audit(&self) -> Result<()> {
        let audits = AUDITS.lock();
        if audits.is_empty() && !self.modules.is_empty() {
            eprintln!("warning: no row reached an imported operator, so none was tested");
        }
        match audits.iter().flatten().next() {
            Some(fault) => Err(anyhow!("{fault}")),
            None => Ok(()),
        }
    }

    fn register_with(&self, is_audited: bool) -> Result<()> {
        if self.modules.is_empty() {
            return Ok(());
        }
        let python = find_python().context(
            "--import needs Python, and there is none beside `headrace` or on PATH; name the one \
             that has the headrace package in HEADRACE_PYTHON",
        )?;
        let start = || Hosts::start(&python, &self.modules, self.operator_timeout).map(Arc::new);
        let (hosts, witnesses) = (start()?, is_audited.then(start).transpose()?);
        if hosts.declarations().is_empty() {
            let modules = self.modules.join(", ");
            tracing::warn!("no function in {modules} is marked with @headrace.operator");
        }
        for declaration in hosts.declarations() {
            let operator = PythonOperator {
                declaration: declaration.clone(),
                hosts: hosts.clone(),
                witnesses: witnesses.clone(),
            };
            register_operator(operator).map_err(|error| anyhow!(error))?;
        }
        Ok(())
    }
}

struct PythonOperator {
    declaration: Declaration,
    hosts: Arc<Hosts>,
    /// Other processes, to compare answers with in an audit.
    witnesses: Option<Arc<Hosts>>,
}

impl Operator for PythonOperator {
    fn name(&self) -> &str {
        &self.declaration.name
    }

    fn version(&self) -> &str {
        &self.declaration.version
    }

    fn returns(&self, _inputs: &[DataType]) -> Result<DataType, OperatorError> {
        Ok(self.declaration.returns.to_arrow())
    }

    fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError> {
        let here = |inputs: &[ArrayRef]| self.hosts.call(&self.declaration, inputs);
        let outcome = match &self.witnesses {
            None => here(inputs),
            Some(witnesses) => {
                let elsewhere = |inputs: &[ArrayRef]| witnesses.call(&self.declaration, inputs);
                let outcome = audit::apply(inputs, &here, &elsewhere);
                let fault = outcome.as_ref().err();
                let name = self.name();
                (AUDITS.lock())
                    .push(fault.map(|fault| format!("the operator `{name}` failed: {fault:#}")));
                outcome
            }
        };
        outcome.map_err(|error| format!("{error:#}").into())
    }
}
