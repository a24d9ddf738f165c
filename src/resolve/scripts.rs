//! Puts interpreted frames in their places among the native ones.

use super::aging::Aging;
use crate::model::{Frame, Symbol};
use crate::runtime::{Code, CodeId};
use std::sync::Arc;

#[derive(Default)]
pub struct Scripts {
    codes: Aging<CodeId, Box<Code>>,
    /// One function has several ids, such as in forked processes, and one line many positions.
    frames: Aging<Symbol, Arc<Frame>>,
}

impl Scripts {
    pub fn define(&mut self, id: CodeId, code: Box<Code>) {
        self.codes.insert(id, code);
    }

    fn frame(&mut self, code: CodeId, position: i32) -> Option<Arc<Frame>> {
        let symbol = match self.codes.get(&code) {
            Some(code) => code.symbol(position)?,
            None => Symbol { name: "[unknown]".into(), file: None, line: None },
        };
        Some(self.frames.get_or(symbol.clone(), || Arc::new(Frame::interpreted(symbol))).clone())
    }

    /// Each frame of the script goes just inside the native frame that it names.
    pub fn weave(
        &mut self,
        native: Vec<Arc<Frame>>,
        script: &[(usize, CodeId, i32)],
    ) -> Vec<Arc<Frame>> {
        if script.is_empty() {
            return native;
        }
        let mut woven = Vec::with_capacity(native.len() + script.len());
        let mut native = native.into_iter().enumerate().peekable();
        for &(runner, code, position) in script {
            while let Some((_, frame)) = native.next_if(|&(index, _)| index < runner) {
                woven.push(frame);
            }
            woven.extend(self.frame(code, position));
        }
        woven.extend(native.map(|(_, frame)| frame));
        woven
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        self.codes.sweep();
        self.frames.sweep();
    }
}
