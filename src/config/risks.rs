//! What settings give up of the promise that no acknowledged write is lost.

use super::{Fsync, Settings};

impl Settings {
    /// A sentence for each such setting, with its cost and its remedy.
    pub fn risks(&self) -> Vec<&'static str> {
        let unlogged = (!self.append_only).then_some(
            "With `appendonly no`, a crash loses every write since the last snapshot, and BF.EXISTS \
             then says \"absent\" for those items. Remove that line or flag.",
        );
        let unsynced = match self.fsync {
            Fsync::Always => None,
            Fsync::EverySecond => Some(
                "With `appendfsync everysec`, a power cut loses about the last second of writes, and \
                 BF.EXISTS then says \"absent\" for those items. Remove that line or flag.",
            ),
            Fsync::Never => Some(
                "With `appendfsync no`, a power cut loses the writes that the kernel still holds, and \
                 BF.EXISTS then says \"absent\" for those items. Remove that line or flag.",
            ),
        };
        unlogged.into_iter().chain(unsynced).collect()
    }
}
