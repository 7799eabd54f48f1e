# Builds the trie that _trie.pxd describes.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from bart_prep.base._kernel cimport allocate, u32, unmap


cdef class Trie:
    def __init__(self, codes, const float[::1] scores=None):
        """Each piece's code points are followed by a 0, and pieces are numbered from 0. An empty one never matches."""
        cdef const uint32_t* text = u32(codes)
        cdef int64_t size = len(codes), scored = 0 if scores is None else len(scores), at
        cdef uint32_t piece = 0
        cdef uint64_t place
        cdef Walk walk = new_walk()
        cdef Node* nodes
        self.capacity = size + 16  # pieces share most of their nodes, so the table ends up about a third full
        self.nodes = nodes = <Node*>allocate(self.capacity * sizeof(Node))
        with nogil:
            for at in range(size):
                if text[at]:
                    place = place_of(nodes, self.capacity, &walk, text[at])
                    if not nodes[place].parent:
                        nodes[place] = Node(walk.node, text[at], NO_PIECE, 0)
                    if walk.node != ROOT:
                        nodes[walk.node - 1].code |= child_bit(text[at])
                    walk.node = place + 1
                else:
                    if walk.node != ROOT:
                        nodes[walk.node - 1].piece = piece
                        nodes[walk.node - 1].score = scores[piece] if piece < scored else 0
                    walk, piece = new_walk(), piece + 1

    def __dealloc__(self):
        unmap(self.nodes, self.capacity * sizeof(Node))
