//! Keeps the devices in step with classes, slices and nodes, and counts each class as a resource of the nodes.

use super::inventory::{Rebuilt, Scope};
use super::{Class, Devices, WHOLE};
use crate::model::{Model, NodeId};
use crate::{DeviceClass, Kind, Object, ObjectRef, Resources, unit_of};

impl Model {
    /// Called once an object has been written.
    pub(in crate::model) fn update_devices(&mut self, reference: &ObjectRef, previous: Option<&Object>) {
        match reference.kind {
            Kind::DeviceClass => self.devices.classes_are_stale = true,
            Kind::ResourceClaim => self.reread_claim(&reference.key),
            Kind::ResourceSlice => {
                for (object, sign) in
                    [previous, self.catalog.get(reference.kind, &reference.key)].into_iter().zip([-1, 1])
                {
                    if let Some(Object::ResourceSlice(slice)) = object {
                        self.devices.inventory.add_slice(slice, sign);
                    }
                }
            }
            _ => {}
        }
    }

    /// Called before a node is written, since its labels decide what it reaches.
    pub(in crate::model) fn outdate_devices_of(&mut self, node: NodeId) {
        if !self.devices.inventory.is_empty() {
            self.devices.stale_nodes.insert(node);
        }
    }

    pub(crate) fn tidy_devices(&mut self) {
        let devices = &mut self.devices;
        devices.verdicts.get_mut().tidy();
        let mut is_all_stale = std::mem::take(&mut devices.classes_are_stale);
        while let Some(Rebuilt { scopes, offered }) = devices.inventory.rebuild_next() {
            devices.verdicts.get_mut().forget(&offered);
            for scope in scopes {
                match scope {
                    Scope::Node(name) => devices.stale_nodes.extend(self.nodes.known(&name)),
                    Scope::Network => is_all_stale = true,
                    Scope::Nowhere => {}
                }
            }
        }
        if is_all_stale {
            devices.stale_nodes.extend(self.nodes.present.iter());
            devices.list_classes(self.catalog.device_classes());
        }
        if !devices.stale_nodes.is_empty() || is_all_stale {
            devices.most_charged.get_mut().clear();
        }
        while let Some(node) = self.devices.stale_nodes.pop_first() {
            self.list_devices_of(node);
        }
    }

    fn list_devices_of(&mut self, node: NodeId) {
        let (devices, is_present) = (&mut self.devices, self.nodes.present.contains(node));
        devices.by_node.resize(devices.by_node.len().max(node + 1), Vec::new());
        devices.by_node[node] = if is_present { devices.inventory.reached_by(&self.nodes[node]) } else { Vec::new() };
        if is_present {
            let served = devices.served_to(node);
            self.serve_node(node, served);
        }
    }
}

impl Devices {
    fn list_classes<'a>(&mut self, objects: impl Iterator<Item = &'a DeviceClass>) {
        let mut objects: Vec<_> = objects.collect();
        // The latest is listed last and so wins, or among equals the first by name.
        objects.sort_by_key(|object| (object.created, std::cmp::Reverse(&object.name)));
        self.serving = objects.iter().filter_map(|it| Some((it.extended_resource.clone()?, it.name.clone()))).collect();
        let class = |object: &DeviceClass| {
            let resource = format!("{}{}", object.name, DeviceClass::CHARGED_RESOURCE).into();
            let class = Class { object: object.clone(), resource, is_networked: false };
            let request = self.request_of(&class, &[]);
            let is_networked = self.inventory.networked().any(|device| !matches!(request.selects(device), Ok(false)));
            (object.name.clone(), Class { is_networked, ..class })
        };
        self.classes = objects.into_iter().map(class).collect();
    }

    /// How many devices of each class the node reaches, also under the extended resource that the class serves.
    fn served_to(&self, node: NodeId) -> Resources {
        let mut served = Resources::new();
        for class in self.classes.values().filter(|_| !self.by_node[node].is_empty()) {
            let request = self.request_of(class, &[]);
            let count = self.by_node[node].iter().filter(|it| matches!(request.selects(**it), Ok(true))).count() as i64;
            if count > 0 {
                served.insert(class.resource.clone(), count * WHOLE);
                if let Some(resource) = self.extended_resource_of(class) {
                    served.insert(resource.clone(), count * unit_of(resource));
                }
            }
        }
        served
    }

    pub(super) fn extended_resource_of<'a>(&self, class: &'a Class) -> Option<&'a crate::Name> {
        class
            .object
            .extended_resource
            .as_ref()
            .filter(|resource| self.serving.get(*resource) == Some(&class.object.name))
    }
}
