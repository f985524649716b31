//! Count-Min sketches, Top-K lists and t-digests, as a type of value.

use super::{Retention, Stored};
use crate::keyspace::WriteError;
use crate::sketch::{Sketch, SketchImage};

impl Stored for Box<Sketch> {
    type View = Sketch;
    type Image = Box<SketchImage>;

    const PLURAL: &'static str = "sketches";
    /// No add creates one, and what it has counted is nowhere else.
    const RETENTION: Retention = Retention::Protected;

    fn type_name(sketch: &Sketch) -> &'static str {
        match sketch {
            Sketch::CountMin(_) => "CMSk-TYPE",
            Sketch::TopK(_) => "TopK-TYPE",
            Sketch::TDigest(_) => "TDIS-TYPE",
        }
    }

    fn heap_bytes(&self) -> usize {
        self.bytes()
    }

    fn copy(&self) -> Result<Self, WriteError> {
        Ok(Box::new(self.duplicate()?))
    }

    fn image(&self) -> Box<SketchImage> {
        Box::new(Sketch::image(self, true))
    }
}
