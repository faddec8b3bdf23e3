//! Allocations and copies of odd sizes, which the other cases round up.

use cclkit::{CopyKind, Memcpy, Memory};

use super::Scene;

const SIZES: [usize; 12] =
    [1, 3, 17, 100, 257, 4095, 4097, 65_537, 300_001, (1 << 20) + 1, 2 << 20, (9 << 20) + 3];

impl Scene<'_> {
    /// Two allocations of each size are filled. Then a part of each second one is overwritten,
    /// from the host or from the first, and all are read back.
    pub(super) fn copies(&self) {
        let (rig, link) = (self.rig, self.rig.link);
        for shift in [0, 1, 7] {
            link.doing("allocating memory", None);
            let sizes = SIZES.into_iter().flat_map(|bytes| [bytes; 2]);
            let memory = Vec::from_iter(sizes.map(|it| link.must(rig.world.device().alloc(it))));
            let filling = |(index, memory): (usize, &Memory)| {
                let tile = self.key.at(shift).at(index).bytes(251);
                Vec::from_iter(tile.into_iter().cycle().take(memory.bytes()))
            };
            let mut expected = Vec::from_iter(memory.iter().enumerate().map(filling));
            link.doing("copying", None);
            let copy = |kind, to: *mut u8, from: *const u8, bytes| {
                // SAFETY: each range below lies in its allocation or vector, and the stream is
                // synced before the host touches that.
                link.must(unsafe {
                    rig.stream.copy(Memcpy::new(kind, to.cast(), from.cast(), bytes))
                });
            };
            let at =
                |index: usize, offset| memory[index].as_ptr().cast::<u8>().wrapping_add(offset);
            for (index, bytes) in expected.iter().enumerate() {
                copy(CopyKind::ToDevice, at(index, 0), bytes.as_ptr(), bytes.len());
            }
            rig.sync(&rig.stream);
            for (index, pair) in expected.chunks_exact_mut(2).enumerate() {
                let [first, second] = pair else { continue };
                let (start, bytes) = (shift, first.len().saturating_sub(2 * shift + 1));
                if bytes == 0 {
                    continue;
                }
                second[start..][..bytes].copy_from_slice(&first[..bytes]);
                let to = at(2 * index + 1, start);
                match (index + shift) % 2 {
                    0 => copy(CopyKind::OnDevice, to, at(2 * index, 0), bytes),
                    _ => copy(CopyKind::ToDevice, to, first.as_ptr(), bytes),
                }
            }
            for (index, expected) in expected.iter().enumerate() {
                const GUARD: [u8; 64] = [0x5a; 64];
                let expected = [&GUARD[..shift], expected, &GUARD].concat();
                let mut read = vec![GUARD[0]; expected.len()];
                let bytes = memory[index].bytes();
                copy(CopyKind::ToHost, read[shift..].as_mut_ptr(), at(index, 0), bytes);
                rig.sync(&rig.stream);
                if read != expected {
                    let right = read.iter().zip(&expected).take_while(|(a, b)| a == b).count();
                    let place = right.cast_signed() - shift.cast_signed();
                    link.breach(format!(
                        "after copies to, within and from an allocation of {bytes} bytes, byte {place} is wrong"
                    ));
                }
            }
        }
    }
}
