//! How much memory the process may use: the machine's, its control groups', and its own resource limits.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

/// The least of all the limits.
pub(crate) fn usable_memory() -> u64 {
    let groups = control_groups(Path::new("/")).into_iter().map(|group| group.limit);
    groups.chain(resource_limits().into_iter().flatten()).fold(physical_memory(), u64::min)
}

/// How much more the process may allocate, if `ulimit -v` or `ulimit -d` bounds that.
pub(crate) fn headroom() -> Option<u64> {
    let limits = resource_limits();
    if limits == [None, None] {
        return None;
    }
    let sizes = read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = |at| sizes.split(' ').nth(at).and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0);
    let used = [pages(0), pages(5)].map(|pages| pages * rustix::param::page_size() as u64);
    limits.into_iter().zip(used).filter_map(|(limit, used)| Some(limit?.saturating_sub(used))).min()
}

/// Whether a map of a file would count against a limit.
pub(crate) fn is_address_space_limited() -> bool {
    getrlimit(Resource::As).current.is_some()
}

/// The share of the memory that no process holds, on the machine or in whichever control group is fullest.
/// Where the system does not say, it is taken to be free.
pub(crate) fn free_share() -> f64 {
    let available = field(Path::new("/proc/meminfo"), "MemAvailable:");
    let of_machine = available.map_or(1.0, |kibibytes| kibibytes as f64 * 1024.0 / physical_memory() as f64);
    let of_group = |group: ControlGroup| {
        let stats = group.folder.join("memory.stat");
        let held = field(&stats, "anon").or_else(|| field(&stats, "total_rss"))?;
        Some(1.0 - held as f64 / group.limit as f64)
    };
    control_groups(Path::new("/")).into_iter().filter_map(of_group).fold(of_machine, f64::min)
}

fn physical_memory() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(1) as u64 * rustix::param::page_size() as u64
}

/// Those on the address space and on the data.
fn resource_limits() -> [Option<u64>; 2] {
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

/// The number after `name` in a file of such lines.
fn field(path: &Path, name: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    let mut words =
        text.lines().map(str::split_whitespace).find(|words| words.clone().next() == Some(name))?;
    words.nth(1)?.parse().ok()
}

struct ControlGroup {
    folder: PathBuf,
    limit: u64,
}

/// The process's group and those around it, of either version, that limit memory. `root` is the file system's.
fn control_groups(root: &Path) -> Vec<ControlGroup> {
    let mut groups = Vec::new();
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, files) = match line.split(':').nth(1) {
            Some("") => ("sys/fs/cgroup", &["memory.max", "memory.high"][..]),
            Some(controllers) if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"][..])
            }
            _ => continue,
        };
        let path = Path::new(line.splitn(3, ':').nth(2).unwrap_or_default().trim_start_matches('/'));
        // A container may see its own group at the mount, under a path that names it on the host.
        for folder in path.ancestors().map(|group| root.join(mount).join(group)) {
            let limits =
                files.iter().filter_map(|file| read_to_string(folder.join(file)).ok()?.trim().parse().ok());
            groups.extend(limits.min().map(|limit| ControlGroup { folder, limit }));
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_of_all_enclosing_groups_are_found() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/self/cgroup", "3:cpu,memory:/batch/job\n2:pids:/batch\n0::/slurm/job:7/step\n"),
            ("sys/fs/cgroup/slurm/job:7/step/memory.max", "max\n"),
            ("sys/fs/cgroup/slurm/job:7/memory.max", "900\n"),
            ("sys/fs/cgroup/slurm/job:7/memory.high", "800\n"),
            ("sys/fs/cgroup/memory.max", "5000\n"),
            ("sys/fs/cgroup/memory/batch/memory.limit_in_bytes", "700\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let limits: Vec<_> = control_groups(root.path()).iter().map(|group| group.limit).collect();
        assert_eq!(limits, [700, 800, 5000]);
    }
}
