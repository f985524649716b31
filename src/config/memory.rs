//! How much memory this process may have, and the settings that are a share of it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::values::{Bytes, Value, within};

/// Of what `ulimit` allows, the program takes about this much, and this much more for each core's
/// stacks and buffers.
const PROGRAM_BYTES: usize = 64 << 20;
const CORE_BYTES: usize = 4 << 20;
/// Past `ulimit` an allocation ends the process, so no setting may have more than this share.
const MOST_PERCENT_OF_ULIMIT: usize = 80;

/// A size, or a share of the [available memory](available_memory). 0 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    asked: usize,
    percent: Option<u8>,
    granted: usize,
}

impl MemoryLimit {
    fn new(asked: usize, percent: Option<u8>) -> Self {
        let most = under_ulimit().map_or(usize::MAX, |bytes| bytes / 100 * MOST_PERCENT_OF_ULIMIT);
        Self { asked, percent, granted: if asked == 0 { most } else { asked.min(most) } }
    }

    pub fn bytes(self) -> usize {
        self.granted
    }
}

impl Value for MemoryLimit {
    fn parse(text: &str) -> Result<Self, String> {
        let Some(percent) = text.strip_suffix('%') else {
            return Ok(Self::new(Bytes::parse(text)?.0, None));
        };
        let percent = u8::parse(percent)?;
        within(&percent, 1..=100)?;
        Ok(Self::new(available_memory() / 100 * usize::from(percent), Some(percent)))
    }

    fn render(&self) -> String {
        self.asked.to_string()
    }

    fn spell(&self) -> String {
        self.percent.map_or_else(|| self.render(), |percent| format!("{percent}%"))
    }
}

/// The least that the machine, the process's cgroups and its `ulimit` allow.
pub fn available_memory() -> usize {
    static MEMORY: LazyLock<usize> = LazyLock::new(|| {
        let machine = sysinfo::System::new().ok().map(|mut system| {
            system.refresh_memory();
            system.total_memory() as usize
        });
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroup = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
        [machine, cgroup, under_ulimit()].into_iter().flatten().min().unwrap_or(0)
    });
    *MEMORY
}

/// What `ulimit -v` and `ulimit -d` leave for data and buffers. They count address space, of which
/// the allocator holds up to an eighth in reserve.
fn under_ulimit() -> Option<usize> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    let limit = limits.into_iter().flatten().min()? as usize;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Some((limit - limit / 8).saturating_sub(PROGRAM_BYTES + cores * CORE_BYTES).max(limit / 8))
}

/// As whichever of `ulimit -v` and `ulimit -d` leaves less counts it.
#[derive(Clone, Copy)]
pub struct AddressSpace {
    pub used: usize,
    pub left: usize,
}

impl AddressSpace {
    /// `None` if there is no limit, or the system does not say.
    pub fn now() -> Option<Self> {
        let pages = fs::read_to_string("/proc/self/statm").ok()?;
        let under = |(resource, field)| {
            let limit = getrlimit(resource).current? as usize;
            let used = pages.split(' ').nth(field)?.parse::<usize>().ok()? * page_size();
            Some(Self { used, left: limit.saturating_sub(used) })
        };
        let spaces = [(Resource::As, 0), (Resource::Data, 5)].into_iter().filter_map(under);
        spaces.min_by_key(|space| space.left)
    }
}

/// The lowest limit of the process's group and the groups above it. `groups` is the text of
/// `/proc/self/cgroup`. Any group may lack the files: its parent need not pass the controller
/// down, and a container sees its own group as the root.
fn cgroup_limit(groups: &str, root: &Path) -> Option<usize> {
    let limit_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let is_version_1 = controllers.split(',').any(|controller| controller == "memory");
        if !is_version_1 && !controllers.is_empty() {
            return None;
        }
        let limit_of_group = |group: &Path| {
            let read =
                |file| fs::read_to_string(root.join(controllers).join(group).join(file)).ok();
            if is_version_1 {
                // This figure takes in the parents that a container cannot see.
                let stats = read("memory.stat")?;
                let mut lines = stats.lines();
                lines.find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok())
            } else {
                read("memory.max")?.trim().parse::<usize>().ok()
            }
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit_of_group).min()
    };
    groups.lines().filter_map(limit_of_line).min()
}

#[cfg(test)]
#[test]
fn the_lowest_limit_of_any_group_above_the_process_counts() {
    let root = tempfile::TempDir::new().unwrap();
    for (file, text) in [
        ("slice/memory.max", "1000\n"),
        ("slice/unlimited/memory.max", "max\n"),
        ("slice/looser/memory.max", "2000\n"),
        ("slice/tighter/memory.max", "500\n"),
        ("slice/no-controller/cgroup.procs", ""),
        ("other/memory.max", "max\n"),
        ("memory/memory.stat", "rss 1\nhierarchical_memory_limit 3000\n"),
    ] {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    for (groups, limit) in [
        ("0::/slice/unlimited", Some(1000)),
        ("0::/slice/looser", Some(1000)),
        ("0::/slice/tighter", Some(500)),
        ("0::/slice/no-controller", Some(1000)),
        ("0::/other", None),
        ("5:cpu:/slice\n4:memory:/docker/unseen\n0::/", Some(3000)),
        ("", None),
    ] {
        assert_eq!(cgroup_limit(groups, root.path()), limit, "{groups}");
    }
}
