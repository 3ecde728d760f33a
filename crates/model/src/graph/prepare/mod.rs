//! What is done to a graph once, whatever its inputs will be. It holds for every branch, taken or not.

mod fuse;
mod loops;
mod memo;
mod pack;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use recurra::Precision;
use recurra_kernels::Target;

use self::memo::{ConstantIdentity, Memo};
use self::pack::Packer;
use super::Graph;
use super::element::{Word, with_word};
use super::ir::{ABSENT, Block, Id, Node};
use super::operators::obstacle;
use super::tensor::Tensor;
use super::trace::Planner;
use crate::Result;
use crate::limits::Allowance;

impl Graph {
    /// Folds its constants and packs its weights, in `f32`. Returns warnings.
    pub(crate) fn prepare(&mut self, target: Target, allowance: Allowance) -> Result<Vec<String>> {
        self.prune();
        let mut planner = Planner::new(target, Precision::F32);
        planner.allowance = allowance;
        let mut body = self.folded(&mut planner)?;
        // What a loop carried may turn out to be constant.
        if body.walk().any(|node| node.operator == "Loop") {
            self.body = body;
            self.simplify_loops();
            body = self.folded(&mut planner)?;
        }
        let warnings = Packer::run(&mut planner, self, &mut body)?;

        let used: BTreeSet<_> = body.uses().collect();
        self.constants.retain(|id, _| used.contains(id));
        let mut detached: HashMap<_, Tensor> = HashMap::new();
        for (id, constant) in &take(&mut self.constants) {
            let copy = match detached.entry(ConstantIdentity::of(constant)) {
                Entry::Occupied(copy) => copy.into_mut(),
                Entry::Vacant(place) => place.insert(planner.detach(constant)?),
            };
            self.constants.insert(*id, copy.clone());
        }
        self.body = body;
        Ok(warnings)
    }

    /// Drops the nodes that no output needs.
    pub(crate) fn prune(&mut self) {
        prune(&mut self.body, &mut HashSet::new());
    }

    /// Takes its body, and folds and prunes that.
    fn folded(&mut self, planner: &mut Planner) -> Result<Block> {
        let mut body = take(&mut self.body);
        self.fold(planner, &mut Memo::default(), &mut body, true)?;
        prune(&mut body, &mut HashSet::new());
        Ok(body)
    }

    /// Replaces each node whose operands are all constant by its results. Unless the block `is_certain` to run, one
    /// that fails is left to fail if it is ever reached.
    fn fold(&mut self, planner: &mut Planner, memo: &mut Memo, block: &mut Block, is_certain: bool) -> Result<()> {
        for mut node in take(&mut block.nodes) {
            if let Some(mut taken) = self.taken_branch(planner, &mut node) {
                let names = taken.outputs.iter().zip(&node.outputs).filter(|&(_, &to)| to != ABSENT);
                taken.nodes.extend(names.map(|(&from, &to)| Node::new(&node.name, "Identity", &[from], &[to])));
                self.fold(planner, memo, &mut taken, is_certain)?;
                block.nodes.append(&mut taken.nodes);
                continue;
            }
            node.branches.iter_mut().try_for_each(|branch| self.fold(planner, memo, branch, false))?;
            if obstacle(&node).is_none()
                && node.branches.is_empty()
                && node.uses().all(|id| self.constants.contains_key(&id))
            {
                match memo.results(planner, self, &node) {
                    Ok(Some(results)) => {
                        self.constants
                            .extend(node.outputs.iter().copied().zip(results).filter(|&(id, _)| id != ABSENT));
                        continue;
                    }
                    Err(error) if is_certain => return Err(error),
                    Ok(None) | Err(_) => {}
                }
            }
            block.nodes.push(node);
        }
        Ok(())
    }

    /// Takes the branch that a constant condition picks out of an `If`.
    fn taken_branch(&self, planner: &mut Planner, node: &mut Node) -> Option<Block> {
        let condition = self.constants.get(&node.input(0)).filter(|_| node.operator == "If")?;
        let branch = node.branches.get_mut(usize::from(planner.int(condition).ok()? == 0))?;
        (branch.outputs.len() == node.outputs.len()).then(|| take(branch))
    }
}

/// Drops the nodes and the outputs that nothing reads, and adds what is read to `needed`.
fn prune(block: &mut Block, needed: &mut HashSet<Id>) {
    needed.extend(&block.outputs);
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        node.outputs.iter_mut().filter(|id| !needed.contains(id)).for_each(|id| *id = ABSENT);
        let is_needed = node.outputs.iter().any(|&id| id != ABSENT);
        if is_needed {
            node.branches.iter_mut().for_each(|branch| prune(branch, needed));
            needed.extend(&node.inputs);
        }
        is_needed
    });
    block.nodes.reverse();
}

impl Planner {
    /// A constant whose array holds its own values, once each and in row-major order, and not what it was cut from.
    fn detach(&mut self, constant: &Tensor) -> Result<Tensor> {
        let compact = constant.compact();
        let array = with_word!(compact.ty, T => T::array(&compact.shape, self.known(&compact)?)?);
        Tensor::constant(constant.ty, array)?.broadcast(&constant.shape)
    }
}
