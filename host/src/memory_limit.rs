//! How much memory this process may use: the machine's, or its control group's if that is less.

use std::path::Path;

/// In bytes, if the system says.
pub fn memory_limit() -> Option<u64> {
    limit_in(|path| std::fs::read_to_string(path).ok())
}

fn limit_in(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let machine = read(Path::new("/proc/meminfo")).and_then(|text| {
        let total = text
            .lines()
            .find_map(|line| line.strip_prefix("MemTotal:"))?;
        let kibibytes: u64 = total.split_whitespace().next()?.parse().ok()?;
        kibibytes.checked_mul(1024)
    });
    let mut limits = Vec::from_iter(machine);
    let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    for line in groups.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // A parent's limit binds too, and a container may see its own group as the root.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read(&Path::new(root).join(group).join(file));
            limits.extend(limit.and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(groups: &str, limits: &[(&str, &str)]) -> Option<u64> {
        let machine = ("/proc/meminfo", "MemTotal:    8 kB\nMemFree: 1 kB\n");
        let files = [&[machine, ("/proc/self/cgroup", groups)], limits].concat();
        limit_in(|path| {
            let file = files.iter().find(|file| Path::new(file.0) == path);
            file.map(|file| file.1.to_owned())
        })
    }

    #[test]
    fn the_least_of_the_machine_and_every_enclosing_group_counts() {
        assert_eq!(limit_with("0::/\n", &[]), Some(8192));
        let nested = [
            ("/sys/fs/cgroup/pod/trainer/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "4096\n"),
        ];
        assert_eq!(limit_with("0::/pod/trainer\n", &nested), Some(4096));
        let own_as_root = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1024\n")];
        let version_1 = "5:cpu:/other\n4:memory:/docker/abc\n";
        assert_eq!(limit_with(version_1, &own_as_root), Some(1024));
        assert_eq!(limit_in(|_| None), None);
    }
}
