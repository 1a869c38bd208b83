// SPDX-License-Identifier: Apache-2.0
//! The control plane: how ranks meet, and the connections that they keep.
