//! A thread's interpreted frames, and their places among the native ones.

/// Stands for a [`Code`](super::Code) that has been defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeId(pub u64);

/// A thread's interpreted frames, innermost first.
#[derive(Clone, Debug, Default)]
pub struct InterpretedStack {
    pub frames: Vec<InterpretedFrame>,
    /// There are more, which were too deep or could not be read.
    pub truncated: bool,
}

/// One interpreted frame, or with no `code` just an anchor.
#[derive(Clone, Copy, Debug)]
pub struct InterpretedFrame {
    pub code: Option<CodeId>,
    pub position: i32,
    /// An address in the native frame that runs this frame and those since the last anchor.
    pub anchor: Option<u64>,
}

/// The anchor of frames that nothing on the native stack points to. They are run by the next call
/// outward of the interpreter's loop.
pub const IN_NEXT_LOOP: u64 = super::php::c::anchor::IN_NEXT_LOOP.0 as u64;

impl InterpretedStack {
    /// Replaces each [`IN_NEXT_LOOP`], given the stack pointers of the loop's native frames.
    pub fn anchor_in_loops(&mut self, mut loops: impl Iterator<Item = u64>) {
        for frame in self.frames.iter_mut().filter(|frame| frame.anchor == Some(IN_NEXT_LOOP)) {
            frame.anchor = Some(loops.next().unwrap_or(u64::MAX));
        }
    }

    /// Gives each frame the index of the native frame that runs it, going by the native frames'
    /// stack pointers. That needs no symbols. Frames beyond a truncated stack come after it.
    pub fn place(&self, stack_pointers: &[u64]) -> Vec<(usize, CodeId, i32)> {
        let (mut placed, mut native) = (Vec::new(), 0);
        for run in self.frames.split_inclusive(|frame| frame.anchor.is_some()) {
            let Some(anchor) = run.last().and_then(|frame| frame.anchor) else { break };
            let mut extents = stack_pointers[native..].windows(2);
            let found = extents.position(|extent| (extent[0]..extent[1]).contains(&anchor));
            native = found.map_or(stack_pointers.len(), |found| native + found);
            placed
                .extend(run.iter().filter_map(|frame| Some((native, frame.code?, frame.position))));
        }
        // A run that is cut short has no anchor, but no native frame runs it that is further in.
        let unanchored =
            self.frames.iter().rev().take_while(|frame| frame.anchor.is_none()).count();
        let rest = &self.frames[self.frames.len() - unanchored..];
        let last = stack_pointers.len();
        placed.extend(rest.iter().filter_map(|frame| Some((last, frame.code?, frame.position))));
        placed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_of_frames_goes_into_the_native_frame_that_holds_its_anchor() {
        let frame =
            |code, anchor| InterpretedFrame { code: Some(CodeId(code)), position: 0, anchor };
        let frames =
            vec![frame(1, None), frame(2, Some(25)), frame(3, Some(45)), frame(4, Some(90))];
        let placed = InterpretedStack { frames, truncated: false }.place(&[10, 20, 30, 40, 50]);
        let placed: Vec<_> = placed.iter().map(|&(native, code, _)| (native, code.0)).collect();
        assert_eq!(placed, [(1, 1), (1, 2), (3, 3), (5, 4)]);
    }

    #[test]
    fn runs_take_the_calls_of_the_loop_in_turn_and_the_rest_come_last() {
        let frame = |code| InterpretedFrame {
            code: Some(CodeId(code)),
            position: 0,
            anchor: Some(IN_NEXT_LOOP),
        };
        let mut stack = InterpretedStack { frames: [1, 2, 3].map(frame).into(), truncated: false };
        stack.anchor_in_loops([20, 40].into_iter());
        let placed = stack.place(&[10, 20, 30, 40, 50]);
        assert_eq!(placed.iter().map(|it| it.0).collect::<Vec<_>>(), [1, 3, 5]);
    }
}
