//! The text of a drafted config and job.

use std::collections::BTreeMap;

use super::Draft;
use super::role::Role;

impl Draft {
    pub fn config(&self) -> String {
        let mut text = format!("[table]\nname = {}\n", toml_string(&self.name));
        if let Some((time, _)) = (self.columns.iter()).find(|(_, role)| *role == Role::EventTime) {
            text += &format!("event_time = {}\n", toml_string(&time.name));
        }
        text += "\n[columns]\n";
        for (column, _) in &self.columns {
            let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            let key = match column.name.chars().all(is_bare) {
                true => column.name.clone(),
                false => toml_string(&column.name),
            };
            text += &format!("{key} = \"{}\"\n", column.ty);
        }
        text
    }

    pub fn job(&self) -> String {
        let (mut groups, mut passthrough) = (BTreeMap::<Role, Vec<String>>::new(), Vec::new());
        for (column, role) in &self.columns {
            match role {
                Role::EventTime | Role::Passthrough => &mut passthrough,
                _ => groups.entry(*role).or_default(),
            }
            .push(toml_string(&column.name));
        }
        let mut text = format!(
            "# A first guess from the columns' names and values. Before training, check the labels, and\n\
             # remove any feature that is known only after the event.\n\
             name = {}\nbatch_size = 1024\n",
            toml_string(&self.name)
        );
        if !passthrough.is_empty() {
            text += &format!("passthrough = {}\n", toml_list(&passthrough));
        }
        if !groups.contains_key(&Role::Label) {
            text += "\n# [[labels]]\n# columns = [\"click\"]\n";
        }
        for (role, names) in groups {
            let (section, ops) = role.group().unwrap_or_default();
            text += &format!("\n[[{section}]]\ncolumns = {}\n", toml_list(&names));
            if !ops.is_empty() {
                text += &format!("ops = [{ops}]\n");
            }
        }
        text
    }
}

/// JSON's escapes are TOML's too, which also wants DEL escaped.
fn toml_string(text: &str) -> String {
    serde_json::Value::from(text)
        .to_string()
        .replace('\u{7f}', "\\u007f")
}

/// On one line if it is short.
fn toml_list(items: &[String]) -> String {
    let line = items.join(", ");
    match line.len() {
        ..=80 => format!("[{line}]"),
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
}
